# In place of config.yaml when `init` is a published model.
defaults:
  - model: auto
  - objective: ctc
  - optim: finetune
  - augment: standard
  - recipe: null
  - _self_
