"""How many frames an utterance has, known from its length alone, and how many CTC needs."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

WINDOW = 400  # samples: 25 ms
HOP = 160  # samples: 10 ms
MELS = 80


def feature_frames(samples: np.ndarray, tempo: np.ndarray | float = 1.0) -> np.ndarray:
    return np.maximum(np.floor((samples - WINDOW) / (HOP * tempo)).astype(np.int64) + 1, 0)


def encoder_frames(features: np.ndarray, subsampling: int) -> np.ndarray:
    return -(-features // subsampling)


def ctc_frames(tokens: Sequence[int]) -> int:
    """One frame for each token, and a blank between equal neighbours."""
    return len(tokens) + sum(left == right for left, right in pairwise(tokens))
