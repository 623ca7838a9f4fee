# LibriSpeech: set data.root to the folder that holds the subsets. All train-*, dev-* and test-* are used.
# The model's size, the updates' size and the number of epochs follow from the hours of audio.
tokenizer: {kind: unigram, size: 500}
data: {max_seconds: 40}  # Clips reach 35 s.
