# About 20M parameters.
dim: 256
layers: 10
heads: 4
ffn: 1024
kernel: 15
stem: 64
decoder_layers: 3
