# About 1M parameters.
dim: 96
layers: 4
heads: 4
ffn: 288
kernel: 15
stem: 32
decoder_layers: 2
