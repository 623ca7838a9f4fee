ctc: {weight: 0.3}
attention: {weight: 0.7}
