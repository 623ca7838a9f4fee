# Synthetic Mandarin, shipped with asrkit.
model: tiny
data: {root: demo}
lm: {text: demo/lm.txt}
train: {minutes: 1.5, batch_seconds: 24, validations: 5}
