"""The usable training utterances with their tokens, in flat arrays."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from asrkit.data.audio import SAMPLE_RATE
from asrkit.data.dataset import Dataset
from asrkit.data.frames import ctc_frames, encoder_frames, feature_frames
from asrkit.text import Tokenizer


@dataclass(frozen=True)
class TrainSet:
    dataset: Dataset
    token_ids: np.ndarray  # of all utterances, joined
    token_counts: np.ndarray
    needed: np.ndarray  # the fewest encoder frames that can hold each transcript

    @classmethod
    def encode(cls, dataset: Dataset, tokenizer: Tokenizer) -> "TrainSet":
        ids, counts, needed = array("i"), array("q"), array("q")
        for utterance in dataset:
            tokens = tokenizer.encode(utterance.text)
            ids.extend(tokens)
            counts.append(len(tokens))
            needed.append(max(1, ctc_frames(tokens)))
        return cls(dataset, np.array(ids), np.array(counts), np.array(needed))

    @cached_property
    def seconds(self) -> np.ndarray:
        return self.dataset.samples / SAMPLE_RATE

    @cached_property
    def _ends(self) -> np.ndarray:
        return self.token_counts.cumsum()

    def tokens(self, index: int) -> list[int]:
        return self.token_ids[self._ends[index] - self.token_counts[index] : self._ends[index]].tolist()

    def frames(self, subsampling: int) -> np.ndarray:
        return encoder_frames(feature_frames(self.dataset.samples), subsampling)

    def unusable(self, subsampling: int, max_seconds: float) -> Iterator[tuple[int, str]]:
        """The utterances that cannot be trained on, and why."""
        frames, problems = self.frames(subsampling), self.dataset.problems
        bad = (frames < self.needed) | (self.seconds > max_seconds)
        bad[list(problems)] = True
        for index in np.flatnonzero(bad).tolist():
            seconds = self.seconds[index]
            if index in problems:
                yield index, problems[index]
            elif seconds > max_seconds:
                yield (
                    index,
                    f"{seconds:.0f} s is over data.max_seconds={max_seconds:g}; split it with start and end",
                )
            else:
                yield (
                    index,
                    f"its text needs {self.needed[index]} frames; {seconds:.2f} s give {frames[index]}",
                )

    def without(self, indices: list[int]) -> "TrainSet":
        keep = np.ones(len(self.dataset), bool)
        keep[indices] = False
        ids = self.token_ids[keep.repeat(self.token_counts)]
        return TrainSet(self.dataset.subset(keep), ids, self.token_counts[keep], self.needed[keep])
