"""Search results gathered into one transcript for each recording."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from asrkit.decode.encoded import Encoded
from asrkit.decode.hypothesis import Hypothesis
from asrkit.text import Tokenizer


@dataclass(frozen=True)
class Transcript:
    text: str
    nbest: list[dict[str, Any]] = field(default_factory=list)  # text, score and its parts; empty if greedy
    tags: dict[str, str | list[str]] = field(default_factory=dict)
    tag_probabilities: dict[str, dict[str, float]] = field(default_factory=dict)
    error: str | None = None  # why the audio could not be read


class Collector:
    """Takes batches in any order, and joins the pieces of long recordings."""

    def __init__(self, tokenizer: Tokenizer):
        self.tokenizer = tokenizer
        self._lists: dict[int, dict[int, list[Hypothesis]]] = defaultdict(dict)

    def add(self, batch: Encoded, lists: list[list[Hypothesis]]) -> None:
        for index, piece, found in zip(batch.indices, batch.pieces, lists, strict=True):
            self._lists[index][piece] = found

    def _best(self, index: int) -> list[Hypothesis]:
        return [found[0] for _, found in sorted(self._lists[index].items())]

    def text(self, index: int) -> str:
        texts = [self.tokenizer.decode(best.tokens) for best in self._best(index)]
        return texts[0] if len(texts) == 1 else self.tokenizer.normalizer(" ".join(texts))

    def texts(self) -> list[str]:
        return [self.text(index) for index in range(len(self._lists))]

    def nbest(self, index: int) -> list[dict[str, Any]]:
        """A recording in pieces has one entry, with the pieces' scores added up."""

        def entry(text: str, parts: list[Hypothesis]) -> dict[str, Any]:
            scores = {name: sum(getattr(part, name) for part in parts) for name in Hypothesis._fields[1:]}
            return {"text": text, "length": sum(len(part.tokens) for part in parts), **scores}

        if len(self._lists[index]) > 1:
            return [entry(self.text(index), self._best(index))]
        return [entry(self.tokenizer.decode(one.tokens), [one]) for one in self._lists[index][0]]


class TagCollector:
    """Class probabilities, averaged over a recording's pieces by their lengths."""

    def __init__(self) -> None:
        self._sums: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
        self._frames: dict[int, int] = defaultdict(int)

    def add(self, batch: Encoded) -> None:
        lengths = batch.encoder_frames.layout.lengths.clamp(min=1).tolist()
        for index, frames in zip(batch.indices, lengths, strict=True):
            self._frames[index] += frames
        for name, rows in batch.tags().items():
            for index, frames, row in zip(batch.indices, lengths, rows, strict=True):
                self._sums[name][index] = self._sums[name].get(index, 0) + frames * row

    def __len__(self) -> int:
        return len(self._frames)

    def probabilities(self, name: str) -> np.ndarray:
        return np.array([self._sums[name][index] / self._frames[index] for index in range(len(self))])
