"""A head's output as frames on the recording's clock, which is all that alignment reads."""

from dataclasses import dataclass

import numpy as np

from asrkit.data.audio import SAMPLE_RATE
from asrkit.data.frames import HOP
from asrkit.decode.pieces import Place, onset
from asrkit.text import BLANK


@dataclass(frozen=True)
class Frames:
    log_probs: np.ndarray  # [frames, tokens], as from CTC
    edges: np.ndarray  # [frames + 1], in seconds


def fired(weights: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Paraformer's outputs as if they were CTC's: blanks, but for each frame that takes a token past half."""
    table = np.full((len(weights), outputs.shape[1]), -np.inf, np.float32)
    table[:, BLANK] = 0
    halves = (np.arange(len(outputs)) + 0.5) * weights.sum() / max(len(outputs), 1)
    table[weights.cumsum().searchsorted(halves)] = outputs
    return table


def placed(log_probs: np.ndarray, place: Place, wave: np.ndarray, subsampling: int) -> Frames:
    """A small model often learns to name the first token at the very first frame, however long the silence.

    Such frames are moved on through the blanks after them, up to where the sound begins.
    """
    blank = log_probs[:, BLANK] > np.log(0.5)
    if early := int(blank.argmax()) if len(blank) else 0:
        room = int(np.append(blank[early:], False).argmin()) - 1
        shift = min(onset(wave) // subsampling, room)
        moved = np.roll(log_probs[: early + shift], shift, axis=0)
        log_probs = np.concatenate([moved, log_probs[early + shift :]])
    edges = place.start + np.arange(len(log_probs) + 1) * (subsampling * HOP / SAMPLE_RATE)
    return Frames(log_probs, edges.clip(max=place.end))
