"""Loading an update: audio, tokens, and each draw's own random choices."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np

from asrkit.config.schema import AugmentConfig
from asrkit.data.acoustics import Acoustics
from asrkit.data.audio import SAMPLE_RATE
from asrkit.data.frames import HOP, WINDOW, encoder_frames, feature_frames
from asrkit.data.manifest import Utterance
from asrkit.data.plan import Update
from asrkit.data.trainset import TrainSet


@dataclass(frozen=True)
class Example:
    """One draw of one utterance."""

    utterance: Utterance
    wave: np.ndarray
    tokens: list[int]
    frames: int  # encoder frames, at this tempo
    tempo: float
    pitch: float  # the factor on every frequency
    group: int
    seed: tuple[int, ...]  # (the run's seed, epoch, draw)

    @property
    def seconds(self) -> float:
        return len(self.wave) / SAMPLE_RATE

    def field(self, name: str) -> Any | None:
        return self.utterance.field(name)

    def rng(self, purpose: str) -> np.random.Generator:
        """Random numbers that depend on the draw and the purpose alone, and never on the batch."""
        return np.random.default_rng([*self.seed, crc32(purpose.encode())])


Batch = Sequence[Example]


class Loader:
    def __init__(self, data: TrainSet, augment: AugmentConfig, subsampling: int, seed: int):
        self.data, self.augment, self.subsampling, self.seed = data, augment, subsampling, seed
        self.acoustics = Acoustics(augment)

    def example(self, index: int, epoch: int, draw: int, group: int) -> Example:
        seed = (self.seed, epoch, draw)
        rng = np.random.default_rng([*seed, 1])
        speed = 1 + self.augment.speed * rng.uniform(-1, 1)
        pitch = speed * (1 + self.augment.warp * rng.uniform(-1, 1))
        wave = self.acoustics(self.data.dataset.audio(index), rng)
        # Speed up only as far as the transcript still fits.
        fewest_hops = (self.data.needed[index] - 1) * self.subsampling
        tempo = min(speed, max(1.0, (len(wave) - WINDOW) / (HOP * (fewest_hops + 0.5))))
        frames = int(encoder_frames(feature_frames(np.array(len(wave)), tempo), self.subsampling))
        return Example(
            self.data.dataset[index], wave, self.data.tokens(index), frames, tempo, pitch, group, seed
        )

    def load(self, update: Update) -> Batch:
        rows = zip(update.indices.tolist(), update.draws.tolist(), update.groups.tolist(), strict=True)
        return [self.example(index, update.epoch, draw, group) for index, draw, group in rows]

    def prefetch(self, updates: Iterable[Update]) -> Iterator[tuple[Update, Batch]]:
        """Each update with its examples, loaded while the one before it trains."""
        with ThreadPoolExecutor(1) as pool:
            waiting = None
            for update in updates:
                ready, waiting = waiting, (update, pool.submit(self.load, update))
                if ready:
                    yield ready[0], ready[1].result()
            if waiting:
                yield waiting[0], waiting[1].result()
