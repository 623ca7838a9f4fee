# CMU AN4: spelled letters and numbers. Without data.root it is downloaded.
defaults:
  - override /model: tiny
  - override /augment: strong
data:
  download: https://github.com/cmusphinx/an4/archive/b567d132f43304e70a2b2eca6077f22255311812.tar.gz
train: {minutes: 10, batch_seconds: 30}
lm: {order: 6}  # over characters
score: {count_spaces: true}
