# About 120M parameters.
dim: 512
layers: 15
heads: 8
ffn: 2048
kernel: 15
stem: 128
decoder_layers: 6
