# The layers and widths of the usual 46M AISHELL-1 recipes.
dim: 256
layers: 12
heads: 4
ffn: 2048
kernel: 15
stem: 64
decoder_layers: 6
