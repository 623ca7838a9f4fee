# About 5M parameters.
dim: 144
layers: 6
heads: 4
ffn: 576
kernel: 15
stem: 32
decoder_layers: 2
