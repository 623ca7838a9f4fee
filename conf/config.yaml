# The groups that every run starts from. Single keys have their defaults in asrkit/config/schema.py.
defaults:
  - model: auto
  - objective: joint
  - optim: muon
  - augment: standard
  - recipe: null
  - _self_
