"""Utterances with their decoded audio, in flat arrays that forked workers share."""

import marshal
import os
import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from asrkit.data import cache
from asrkit.data.audio import locate
from asrkit.data.corpora import read_corpus
from asrkit.data.manifest import Utterance

# An utterance's bytes in `_records`, and its place in the audio cache.
ROW = np.dtype([("begin", "i8"), ("end", "i8"), ("shard", "i4"), ("offset", "i8"), ("step", "f4")])


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Every utterance of some corpora, in order, those with unusable audio included."""

    samples: np.ndarray  # int64 lengths at 16 kHz; 0 where the audio is unusable
    corpus: np.ndarray  # which of the given paths each utterance came from
    problems: dict[int, str]  # by index: why audio is unusable, or shorter than it should be
    _rows: np.ndarray
    _records: bytes
    _shards: list[str]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Utterance:
        begin, end, *_ = self._rows[index].item()
        audio, name, *rest = marshal.loads(self._records[begin:end])
        return Utterance(name, Path(audio), *rest)

    def __iter__(self) -> Iterator[Utterance]:
        return map(self.__getitem__, range(len(self)))

    def audio(self, index: int, start: int = 0, most: int = sys.maxsize) -> np.ndarray:
        """An utterance's samples, or at most `most` of them from `start` on, as a new float32 array."""
        if not (length := min(most, int(self.samples[index]) - start)):
            return np.zeros(0, np.float32)
        _, _, shard, offset, step = self._rows[index].item()
        return cache.read(self._shards[shard], offset + start, length, step)

    def subset(self, indices: Sequence[int] | np.ndarray) -> "Dataset":
        """These utterances (indices or a mask), numbered from 0. No text or audio is copied."""
        kept = np.arange(len(self))[np.asarray(indices)] if len(indices) else np.zeros(0, np.int64)
        troubled = np.flatnonzero(np.isin(kept, list(self.problems))).tolist()
        problems = {index: self.problems[kept[index]] for index in troubled}
        return replace(
            self,
            samples=self.samples[kept],
            corpus=self.corpus[kept],
            problems=problems,
            _rows=self._rows[kept],
        )


def load_dataset(paths: Sequence[Path]) -> Dataset:
    """Read corpora, and decode whatever audio of theirs is not yet in the cache."""
    return _build(read_corpus(path) for path in paths)


def load_recordings(paths: Sequence[Path]) -> Dataset:
    """Bare audio files, such as noises, as utterances with no text whose ids are their paths."""
    return _build([Utterance(str(path), Path(path), "", origin=str(path))] for path in paths)


def _build(corpora: Iterable[Iterable[Utterance]]) -> Dataset:
    records, bounds, corpus, source = bytearray(), array("q", [0]), array("q"), array("q")
    segments: list[tuple[float | None, float | None]] = []
    sources: dict[cache.Source, int] = {}
    for number, utterances in enumerate(corpora):
        for u in utterances:
            fields = str(u.audio), u.id, u.text, u.start, u.end, u.channel, u.speaker, u.tags, u.origin
            records += marshal.dumps(fields)
            bounds.append(len(records))
            corpus.append(number)
            source.append(sources.setdefault((os.fspath(u.audio.absolute()), u.channel), len(sources)))
            segments.append((u.start, u.end))

    cached = cache.fetch(list(sources))
    entries = cached.entries[np.asarray(source)]
    rows, samples, problems = np.zeros(len(entries), ROW), entries["length"].copy(), {}
    rows["begin"], rows["end"] = bounds[:-1], bounds[1:]
    for name in ("shard", "offset", "step"):
        rows[name] = entries[name]
    files = [path for path, _ in sources]
    for index, (length, damaged) in enumerate(entries[["length", "damaged"]].tolist()):
        first, samples[index], problem = locate(length, damaged, *segments[index])
        rows["offset"][index] += first
        if problem or not length:
            problems[index] = cached.failures.get(source[index]) or f"{files[source[index]]}: {problem}"
    return Dataset(samples, np.array(corpus), problems, rows, bytes(records), cached.shards)
