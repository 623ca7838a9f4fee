attention: {weight: 1.0}
