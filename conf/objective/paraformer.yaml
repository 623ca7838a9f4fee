ctc: {weight: 0.3}
paraformer: {weight: 0.7}
quantity: {weight: 1.0}
