ctc: {weight: 1.0}
