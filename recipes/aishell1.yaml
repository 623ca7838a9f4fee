# AISHELL-1: 150 hours of Mandarin to train on. Set data.root to data_aishell, packed or unpacked.
model: base
train: {epochs: 60}
