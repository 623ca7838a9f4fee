"""Cutting a long recording into pieces like the utterances that a model was trained on.

A model hears nothing well that is much longer than those, attention's cost grows with the square of the
length, and a small model suffers both when a piece holds two speakers and when a sentence is cut in two.
So the cuts go into the pauses that are long for this recording. Times here are in hops of 10 ms.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asrkit.data.audio import SAMPLE_RATE
from asrkit.data.frames import HOP

BAND = slice(3, 110)  # 150 Hz to 5.5 kHz, in the bins of a spectrum of two hops
SMOOTH = 13  # A level is the median of this many hops, which takes out clicks.
DIGITAL = -95.0  # dB: quieter than any microphone, so inserted by an editor or a noise gate
STEADY, ABOVE_STEADY = 151, 5.0  # A level that is held this long, and what is within 5 dB, is background.
NEAR, BELOW_LOUD = 100, 22.0  # So is what lies 22 dB below a sound this near to it.
SHORTEST_PAUSE = 15
SHARE = 0.6  # A pause of this share of the typical cut's length is a cut too.


class Place(NamedTuple):
    """Where a piece lies in its recording."""

    first: int  # sample
    size: int
    silent: bool = False  # nothing but steady background
    overlaps: bool = False  # There was no pause, so it shares audio with a neighbour.
    last: bool = False

    @property
    def start(self) -> float:
        return self.first / SAMPLE_RATE

    @property
    def end(self) -> float:
        return (self.first + self.size) / SAMPLE_RATE

    @property
    def whole(self) -> bool:
        return self.last and not self.first


Piece = tuple[Place, np.ndarray]


def pieces(blocks: Iterable[np.ndarray], seconds: float, overlap: bool = True) -> Iterator[Piece]:
    """At least one piece, and together all of the audio. `seconds` is the longest that the model knows.

    A recording up to twice that long is left whole. Others are cut one window at a time, and how the
    audio is divided into `blocks` changes nothing.
    """
    limit = int(max(seconds, 5) * SAMPLE_RATE) // HOP
    window = max(18_000, 6 * limit) * HOP
    held, offset, reached = np.zeros(0, np.float32), 0, 0

    def placed(found: list[Place]) -> Iterator[Piece]:
        for one in found:
            place = one._replace(
                first=offset + one.first, overlaps=one.overlaps or offset + one.first < reached
            )
            yield place, held[one.first : one.first + one.size]

    for block in blocks:
        held = np.concatenate([held, block]) if len(held) else block
        while len(held) > window:
            found = _cut(held[:window], limit, overlap)
            # What lies near the window's end is cut again, with what follows it in view.
            *done, again = (one for one in found if one.first < window - 2 * limit * HOP)
            yield from placed(done)
            reached = offset + done[-1].first + done[-1].size
            held, offset = held[again.first :], offset + again.first
    if offset or len(held) > 2 * limit * HOP:
        *done, last = _cut(held, limit, overlap)
    else:
        done, last = (
            [],
            Place(0, len(held), len(held) > 5 * SAMPLE_RATE and not sounding(held).any()),
        )
    yield from placed([*done, last._replace(last=True)])


def _around(values: np.ndarray, width: int) -> np.ndarray:
    return sliding_window_view(np.pad(values, width // 2, "reflect"), width)


def _levels(wave: np.ndarray) -> np.ndarray:
    """Each hop's power in the band of speech, in dB below full scale."""
    frames = sliding_window_view(np.pad(wave, HOP // 2), 2 * HOP)[::HOP]
    taper = (np.hanning(2 * HOP) / HOP).astype(np.float32)
    spectra = (np.fft.rfft(frames[i : i + 1024] * taper)[:, BAND] for i in range(0, len(frames), 1024))
    power = np.concatenate([(one.real**2 + one.imag**2).sum(1) for one in spectra])
    return 10 * np.log10(np.sort(_around(power, SMOOTH))[:, SMOOTH // 2] + 1e-10)


def _sounding(levels: np.ndarray) -> np.ndarray:
    """Which hops stand out. Only differences of level count, so a faint recording is cut like a loud one."""
    background = _around(_around(levels, STEADY).min(1), STEADY).max(1)
    loud = _around(levels, 2 * NEAR + 1).max(1)
    return levels > np.maximum(background + ABOVE_STEADY, loud - BELOW_LOUD)


def sounding(wave: np.ndarray) -> np.ndarray:
    """For each hop, whether it holds more than background."""
    return _sounding(_levels(wave))


def _margin(limit: int) -> int:
    """How much of a pause a piece keeps at each end. A model of short utterances knows only short ones."""
    return min(limit // 10, NEAR)


def _phrases(starts: np.ndarray, ends: np.ndarray, pauses: np.ndarray, limit: int) -> list[tuple[int, int]]:
    """Group sounds into phrases. `pauses[i]` is the weight of the pause after sound i."""
    cuts, todo = np.zeros(len(pauses), bool), [(0, len(starts) - 1)]
    while todo:  # First the cuts that must be made: the longest pause of whatever is too long.
        first, last = todo.pop()
        if first < last and ends[last] - starts[first] > limit:
            best = first + int(pauses[first:last].argmax())
            cuts[best] = pauses[best] >= SHORTEST_PAUSE
            todo += [(first, best), (best + 1, last)] * int(cuts[best])
    typical = np.median(pauses[cuts]) if cuts.any() else np.inf
    cuts |= pauses >= np.clip(SHARE * typical, 2 * SHORTEST_PAUSE, min(limit // 8, 100))
    return list(
        zip(starts[np.append(True, cuts)].tolist(), ends[np.append(cuts, True)].tolist(), strict=True)
    )


def _spoken(levels: np.ndarray, limit: int) -> Iterator[tuple[int, int]]:
    """Each phrase with its share of the pauses beside it, short of any digital silence."""
    starts, ends = np.flatnonzero(np.diff(_sounding(levels), prepend=False, append=False)).reshape(-1, 2).T
    if not len(starts):
        return
    digital = np.flatnonzero(levels < DIGITAL)
    # Digital silence counts threefold, since it mostly parts two recordings.
    inserted = digital.searchsorted(starts[1:]) - digital.searchsorted(ends[:-1])
    phrases = _phrases(starts, ends, starts[1:] - ends[:-1] + 2 * inserted, limit)
    middles = [0, *((left[1] + right[0]) // 2 for left, right in pairwise(phrases)), len(levels)]
    walls = np.concatenate([[-NEAR], digital, [len(levels)]])
    for (start, end), (low, high) in zip(phrases, pairwise(middles), strict=True):
        before, after = walls[walls.searchsorted(start) - 1], walls[walls.searchsorted(end)]
        low, high = max(low, start - _margin(limit)), min(high, end + _margin(limit))
        yield max(low, int(before) - 2), min(high, int(after) + 2)


def _cut(wave: np.ndarray, limit: int, overlap: bool) -> list[Place]:
    levels = _levels(wave)

    def piece(start: int, end: int, silent: bool = False, overlaps: bool = False) -> Place:
        return Place(
            start * HOP, (end * HOP if end < len(levels) else len(wave)) - start * HOP, silent, overlaps
        )

    def silence(start: int, end: int) -> list[Place]:
        return [piece(at, min(at + limit, end), silent=True) for at in range(start, end, limit)]

    found, reached = [], 0
    for start, end in _spoken(levels, limit):
        found += silence(reached, start)
        shared, overlaps = min(limit // 2, 400) * overlap, False
        while end - start > limit + (0 if overlaps else 2 * _margin(limit)):
            quietest = start + limit * 3 // 4 + int(levels[start + limit * 3 // 4 : start + limit].argmin())
            found.append(piece(start, quietest, overlaps=overlap))
            start, overlaps = quietest - shared, overlap
        found.append(piece(start, reached := end, overlaps=overlaps))
    return found + silence(reached, len(levels))
