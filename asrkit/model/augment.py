"""Training-time changes to the features: speed, frequency warp, channel gain and SpecAugment."""

import numpy as np

from asrkit.config.schema import AugmentConfig
from asrkit.data.batch import Batch
from asrkit.data.frames import MELS
from asrkit.model.features import LogMel
from asrkit.model.layout import Packed

NEPERS_PER_DB = np.log(10) / 10  # of power
# A level, a tilt and two ripples over the mel axis stand for a microphone's response.
RESPONSES = np.cos(np.outer(np.arange(4), np.linspace(0, np.pi, MELS))) * np.array([[1], [0.5], [0.3], [0.3]])


def perturbed_features(log_mel: LogMel, batch: Batch, config: AugmentConfig) -> Packed:
    """Normalised features at each example's tempo and pitch.

    Playing a recording faster shortens it and raises its frequencies. Both are done here, by the hop between
    frames and by interpolating along the mel axis, which costs far less than resampling.
    """
    features = log_mel([example.wave for example in batch], np.array([example.tempo for example in batch]))
    layout, values = features.layout, features.values
    if config.speed or config.warp:
        values = log_mel.warp(features, np.array([example.pitch for example in batch]))
    if config.gain_db and log_mel.kaldi:  # Normalising each utterance takes any gain out.
        draws = np.array([example.rng("gain").uniform(-1, 1, len(RESPONSES)) for example in batch])
        gains = layout.put(draws @ RESPONSES * config.gain_db * NEPERS_PER_DB).to(values.dtype)
        values = values + gains.index_select(0, layout.rows)
    return Packed(log_mel.normalise(values), layout)


def _unmasked(size: int, masks: float, widest: float, rng: np.random.Generator) -> np.ndarray:
    keep = np.ones(size, np.float32)
    for length, place in rng.random((int(masks + rng.random()), 2)).tolist():
        width = int(length * (widest + 1))
        start = int(place * (size - width + 1))
        keep[start : start + width] = 0
    return keep


def _strength(config: AugmentConfig, progress: float, epoch: int) -> float:
    """Masks slow learning down, and repay that only once the audio has been heard often. So they widen."""
    by_budget = progress / config.ramp if config.ramp else 1.0
    by_epochs = max(0, epoch - 1) / config.ramp_epochs if config.ramp_epochs else 1.0
    return min(1.0, by_budget, by_epochs)


def mask(features: Packed, batch: Batch, config: AugmentConfig, progress: float, view: int) -> Packed:
    """SpecAugment."""
    if not (config.freq_masks or config.time_masks):
        return features
    layout, bands, times = features.layout, [], []
    for example, frames in zip(batch, layout.lengths.tolist(), strict=True):
        rng, strength = example.rng(f"mask {view}"), _strength(config, progress, example.epoch)
        bands.append(_unmasked(MELS, config.freq_masks, config.freq_width * strength, rng))
        widest = min(config.time_width * strength, frames / 5)
        times.append(_unmasked(frames, config.time_masks * frames / 100, widest, rng))
    keep = (
        layout.put(np.stack(bands)).index_select(0, layout.rows) * layout.put(np.concatenate(times))[:, None]
    )
    return Packed(features.values * keep, layout)
