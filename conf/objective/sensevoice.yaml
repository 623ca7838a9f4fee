# `auto` stands for those of language, emotion, event, sex and gender that vary in the training data.
ctc: {weight: 1.0}
tag: {weight: 0.1, field: auto}
