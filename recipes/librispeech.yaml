# LibriSpeech: set data.root to the folder that holds the subsets. All train-*, dev-* and test-* are used.
# The model's size, the updates' size and the number of epochs follow from the hours of audio.
# After icefall's CR-CTC recipe: two views, heavy time masks and 4x subsampling.
defaults:
  - override /augment: strong
model: {subsampling: 4}
objective:
  consistency: {weight: 0.1}  # a fifth of CTC's
tokenizer: {kind: unigram, size: 500}
data: {max_seconds: 40}  # Clips reach 35 s.
