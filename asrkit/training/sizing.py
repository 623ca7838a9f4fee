"""The settings that a user left open, chosen from the amount and the pace of the speech."""

from dataclasses import asdict, replace

import numpy as np

from asrkit.config.model import ModelConfig
from asrkit.config.recipe import group_values
from asrkit.config.schema import Config
from asrkit.config.training import OptimConfig, TrainConfig
from asrkit.data.trainset import TrainSet
from asrkit.model.spec import Shape

SIZES = ((3, "tiny"), (30, "small"), (120, "medium"), (1000, "base"), (float("inf"), "large"))  # up to hours


def _subsampling(data: TrainSet) -> int:
    """8 where that leaves CTC room: nearly every transcript fits, with two frames a token on the whole."""
    heard = data.dataset.samples > 0
    frames, needed = data.frames(8)[heard], data.needed[heard]
    return 8 if np.mean(frames < 1.15 * needed) < 0.005 and frames.sum() >= 2 * needed.sum() else 4


def choose_model(given: ModelConfig, data: TrainSet) -> ModelConfig:
    hours = data.seconds.sum() / 3600
    size = group_values("model", next(name for limit, name in SIZES if hours < limit))
    chosen = {name: value for name, value in asdict(given).items() if value is not None}
    return ModelConfig(**asdict(Shape(**size | {"subsampling": _subsampling(data)} | chosen)))


def choose_budget(config: Config, data: TrainSet) -> TrainConfig:
    """Larger corpora get larger updates and fewer epochs: 40 s and 100 at one hour, 400 s and 30 at 100."""
    train, hours = config.train, float(data.seconds.sum() / 3600)
    if train.batch_seconds is None:
        train = replace(train, batch_seconds=round(min(max(40 * hours**0.5, 15), 1000)))
    if (train.epochs, train.steps, train.minutes) == (None, None, None):
        train = replace(train, epochs=round(min(100 * hours**-0.25, 300)))
    return train


def choose_rate(given: OptimConfig, dim: int) -> OptimConfig:
    """Wider layers add up more updates in each output, so they take smaller ones."""
    return given if given.lr is not None else replace(given, lr=round(0.05 / dim**0.5, 4))
