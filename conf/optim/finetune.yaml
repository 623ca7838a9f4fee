# For published models, which AdamW trained and whose wide matrices make Muon's step slow.
name: adamw
lr: 1.0e-4
warmup: 0.1
weight_decay: 0.01
