# Mozilla Common Voice in any language: set data.root to the folder that holds train.tsv and clips/.
# The model's size, the updates' size and the number of epochs follow from the hours of audio.
defaults:
  - override /augment: strong
data: {max_seconds: 30}  # Prompts are single sentences; a longer clip is a failed recording.
