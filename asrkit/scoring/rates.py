"""Counting one utterance's errors, and turning a corpus's counts into a rate with an interval."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from rapidfuzz.distance import Levenshtein

RESAMPLES = 1000

Counts = tuple[int, int, int, int]  # reference length, substitutions, deletions, insertions


def count_errors(ref: Sequence[str], hyp: Sequence[str]) -> Counts:
    """The edits of a cheapest alignment. Ties are broken as in jiwer, which makes the same call."""
    if ref == hyp:
        return len(ref), 0, 0, 0
    kinds = [edit[0] for edit in Levenshtein.editops(ref, hyp).as_list()]
    return len(ref), kinds.count("replace"), kinds.count("delete"), kinds.count("insert")


@dataclass(frozen=True)
class ErrorRate:
    """Errors over the whole corpus divided by its reference units: a fraction, which may exceed 1."""

    rate: float
    errors: int
    total: int
    ci95: tuple[float, float]
    substitutions: int
    deletions: int
    insertions: int

    @classmethod
    def from_tally(cls, tally: Counter[Counts]) -> Self:
        """From the number of utterances that had each set of counts."""
        total, *edits = (sum(counts[i] * times for counts, times in tally.items()) for i in range(4))
        return cls(sum(edits) / total, sum(edits), total, _interval(tally), *edits)


def _interval(tally: Counter[Counts]) -> tuple[float, float]:
    """The percentile bootstrap over utterances.

    Utterances with the same length and error count are interchangeable, so drawing n of them with
    replacement is one multinomial draw over those pairs, whose number hardly grows with the corpus.
    """
    import numpy as np  # here, so that reading a config does not wait for it

    pairs: Counter[tuple[int, int]] = Counter()
    for (length, *edits), times in sorted(tally.items()):
        pairs[length, sum(edits)] += times
    values, size = np.array(list(pairs)), pairs.total()
    shares, rng = np.array(list(pairs.values())) / size, np.random.default_rng(0)
    totals, errors = np.array([rng.multinomial(size, shares) @ values for _ in range(RESAMPLES)]).T
    drawn = totals > 0  # a resample of nothing but empty references has no rate
    low, high = np.quantile(errors[drawn] / totals[drawn], [0.025, 0.975])
    return float(low), float(high)
