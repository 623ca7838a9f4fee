# CMU AN4: spelled letters and numbers. Without data.root it is downloaded.
defaults:
  - override /model: tiny
  - override /augment: strong
data:
  download: https://github.com/cmusphinx/an4/archive/b567d132f43304e70a2b2eca6077f22255311812.tar.gz
tokenizer: {kind: unigram, size: 500}  # Its hundred words each become one piece.
model: {subsampling: 8}
train: {minutes: 10, batch_seconds: 30}
lm: {order: 3}
score: {count_spaces: true}
