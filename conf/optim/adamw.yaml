name: adamw
lr: 1.0e-3
warmup: 0.1
