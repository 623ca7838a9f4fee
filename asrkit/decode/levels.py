"""Telling sound from background by level alone. Times are in hops of 10 ms."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asrkit.data.frames import HOP

BAND = slice(3, 110)  # 150 Hz to 5.5 kHz, in the bins of a spectrum of two hops
UPPER = slice(20, 80)  # 1 to 4 kHz, where speech is heard above hum and rumble
SMOOTH = 13  # A level is the median of this many hops, which takes out clicks.
DIGITAL = -95.0  # dB: quieter than any microphone, so inserted by an editor or a noise gate
STEADY, ABOVE_STEADY = 151, 5.0  # A level that is held this long, and what is within 5 dB, is background.
NEAR, BELOW_LOUD = 100, 22.0  # So is what lies 22 dB below a sound this near to it.


def _around(values: np.ndarray, width: int) -> np.ndarray:
    return sliding_window_view(np.pad(values, width // 2, "reflect"), width)


def measure(wave: np.ndarray, band: slice = BAND) -> np.ndarray:
    """Each hop's power in the band of speech, in dB below full scale."""
    frames = sliding_window_view(np.pad(wave, HOP // 2), 2 * HOP)[::HOP]
    taper = (np.hanning(2 * HOP) / HOP).astype(np.float32)
    spectra = (np.fft.rfft(frames[i : i + 1024] * taper)[:, band] for i in range(0, len(frames), 1024))
    power = np.concatenate([(one.real**2 + one.imag**2).sum(1) for one in spectra])
    return 10 * np.log10(np.sort(_around(power, SMOOTH))[:, SMOOTH // 2] + 1e-10)


def sounding(levels: np.ndarray) -> np.ndarray:
    """Which hops stand out. Only differences of level count, so a faint recording is cut like a loud one."""
    background = _around(_around(levels, STEADY).min(1), STEADY).max(1)
    loud = _around(levels, 2 * NEAR + 1).max(1)
    return levels > np.maximum(background + ABOVE_STEADY, loud - BELOW_LOUD)


def drowned(wave: np.ndarray) -> bool:
    """Whether two seconds or more of what passed for background hold something that a low noise hides."""
    return len(wave) >= 200 * HOP and bool(sounding(measure(wave, UPPER)).mean() > 0.1)


def steady(wave: np.ndarray) -> bool:
    """Whether a whole clip is background. Nearly any other fails the first, cheap test."""
    tenths = wave[: len(wave) // (10 * HOP) * 10 * HOP].reshape(-1, 10 * HOP)
    quiet, loud = np.quantile(np.einsum("ij,ij->i", tenths, tenths), [0.1, 0.9])
    return loud <= 10 * quiet and not sounding(measure(wave)).any() and not drowned(wave)
