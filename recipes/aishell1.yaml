# AISHELL-1: 150 hours of Mandarin to train on. Set data.root to data_aishell, packed or unpacked.
# After icefall's CR-CTC recipe: two views, heavy time masks, 4x subsampling, and 60 epochs over three speeds.
defaults:
  - override /model: base
  - override /augment: strong
model: {subsampling: 4}
objective:
  consistency: {weight: 0.1}  # a fifth of CTC's
train: {epochs: 180}
