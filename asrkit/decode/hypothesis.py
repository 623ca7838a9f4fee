"""What every search returns."""

from typing import NamedTuple


class Hypothesis(NamedTuple):
    """A transcript, its score and the unweighted parts of that score, in natural logs:

        score = acoustic + lm_weight * lm + hotword_weight * hotwords + bonus * len(tokens)

    `acoustic` is `ctc` or `paraformer` in those searches, and
    `ctc_weight * ctc + (1 - ctc_weight) * attention` in the other two. A part that was not used is 0.
    """

    tokens: tuple[int, ...]
    score: float
    ctc: float = 0.0
    attention: float = 0.0
    paraformer: float = 0.0
    lm: float = 0.0
    hotwords: float = 0.0
