# One encoder, three heads.
ctc: {weight: 0.5}
attention: {weight: 0.25}
paraformer: {weight: 0.5}
quantity: {weight: 0.5}
