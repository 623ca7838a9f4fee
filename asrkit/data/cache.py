"""Decoded audio on disk, within a bound.

A recording is a row of pieces of 30 s. Each is decoded by itself and rounded to 16 bits, whether or not it is
then kept, so the cache changes the speed and never a sample. A piece is one file, which appears whole and
never changes: readers need no lock, and any process may delete any piece at any time.
"""

import functools
import math
import os
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from asrkit.data.audio import SAMPLE_RATE, Recording, excerpt, peak
from asrkit.data.source import Source
from asrkit.data.store import TICK, number
from asrkit.files import cache_dir

VERSION = 3  # Raise it when the format or the decoded samples change.
PIECE_SECONDS = 30
PIECE = PIECE_SECONDS * SAMPLE_RATE
HEADER = struct.Struct("<if?3x")  # the count of samples, the value of one step, and whether damaged
LEDGER = "used"  # the bytes that the pieces take, or more if a writer was killed
_WRITING = threading.Lock()


class Piece(NamedTuple):
    steps: np.ndarray  # int16
    step: float
    damaged: bool

    @classmethod
    def of(cls, recording: Recording) -> "Piece":
        """Fill int16's range at any loudness. A step that is a power of two keeps 16-bit audio exact."""
        step = 2.0 ** (math.ceil(math.log2(max(peak(recording.samples), 1e-30))) - 15)
        steps = np.rint(recording.samples / np.float32(step)).clip(-32768, 32767)
        return cls(steps.astype("<i2"), step, recording.damaged)

    def samples(self) -> np.ndarray:
        return np.multiply(self.steps, self.step, dtype=np.float32)


def key_of(source: Source, stamp: tuple[int, ...]) -> int:
    """It names one state of one recording."""
    return number(repr((VERSION, *source, stamp)))


class AudioCache:
    def __init__(self, gigabytes: float):
        self.limit = gigabytes * 1e9
        self.folder = str(cache_dir("audio").absolute()) if gigabytes else ""
        self.began = time.time_ns() - TICK
        self.full = not gigabytes
        if not self.full:
            with suppress(OSError), self._locked():
                self._reserve(0)  # The bound may have been lowered.

    def read(self, source: Source, key: int, seek: bool, first: int, count: int) -> Recording:
        """`count` samples from `first` on, or as many as there are."""
        parts, damaged, last = [], False, first + count
        for place in range(first // PIECE, -(-last // PIECE)):
            begin, end = max(first - place * PIECE, 0), min(last - place * PIECE, PIECE)
            if not (piece := self._load(self._path(key, place, seek), begin, end)):
                whole = _decode(source, key, place, seek)
                self.keep(key, place, seek, whole)
                piece = whole._replace(steps=whole.steps[begin:end])
            parts.append(piece.samples())
            damaged |= piece.damaged
            if len(piece.steps) < end - begin:
                break
        return Recording(parts[0] if len(parts) == 1 else np.concatenate(parts), damaged)

    def keep(self, key: int, place: int, seek: bool, piece: Piece) -> None:
        if self.full:
            return
        path, data = self._path(key, place, seek), HEADER.pack(len(piece.steps), *piece[1:])
        scratch = Path(f"{path}.{os.getpid()}.{threading.get_ident()}")
        try:
            with self._locked():  # Throughout, or a recount would miss the pieces that are being written.
                if self._reserve(len(data) + piece.steps.nbytes):
                    scratch.parent.mkdir(parents=True, exist_ok=True)
                    scratch.write_bytes(data + piece.steps.tobytes())
                    scratch.replace(path)
        except OSError:  # A full disk only makes the run slower.
            self.full = True
            with suppress(OSError):
                scratch.unlink()

    def _path(self, key: int, place: int, seek: bool) -> str:
        return f"{self.folder}/{key % 256:02x}/{key:016x}-{place}{'' if seek or not place else 'n'}"

    def _load(self, path: str, begin: int, end: int) -> Piece | None:
        if not self.folder:
            return None
        try:
            with open(path, "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                count, step, damaged = HEADER.unpack(file.read(HEADER.size))
                if status.st_size != HEADER.size + 2 * count or not step:
                    return None
                file.seek(HEADER.size + 2 * begin)
                steps = np.frombuffer(file.read(2 * max(0, min(end, count) - begin)), "<i2")
        except (OSError, ValueError, struct.error):
            return None
        if status.st_mtime_ns < self.began:
            with suppress(OSError):
                os.utime(path)  # In use: evict others first.
        return Piece(steps, step, damaged)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with _WRITING, FileLock(f"{self.folder}/{LEDGER}.lock").acquire(poll_interval=0.001):
            yield

    def _reserve(self, size: int) -> bool:
        """Count `size` more bytes, if there is room for them or room can be made."""
        (ledger := Path(self.folder, LEDGER)).touch()
        with open(ledger, "r+b", buffering=0) as file:
            stored = file.read(8)
            used = int.from_bytes(stored, "little") if len(stored) == 8 else self._evict(0)
            if used + size > self.limit and not self.full:
                used = self._evict(size)
                # Looking again for each of the last few pieces would cost more than they save.
                self.full = used + size > 0.95 * self.limit
            fits = used + size <= self.limit
            file.seek(0)
            file.write((used + size * fits).to_bytes(8, "little"))
        return fits

    def _evict(self, size: int) -> int:
        """Free a tenth of the cache, the least recently used first. Returns the bytes left.

        What was used since the dataset was loaded is spared, unless the bound itself is passed. An epoch
        reads each piece once, so a corpus that evicted its own pieces would never find one again.
        """
        files = []
        for folder, _, names in os.walk(self.folder):
            for path in (f"{folder}/{name}" for name in names if not name.startswith(LEDGER)):
                with suppress(OSError):
                    status = os.stat(path)
                    files.append((status.st_mtime_ns, status.st_size, path))
        used = sum(length for _, length, _ in files)
        if used + size > 0.95 * self.limit:
            for moment, length, path in sorted(files):
                if used + size <= 0.9 * self.limit or (moment >= self.began and used <= self.limit):
                    break
                with suppress(OSError):
                    os.unlink(path)
                    used -= length
        return used


@functools.lru_cache(maxsize=4)  # Segments that are read in order share their pieces.
def _decode(source: Source, key: int, place: int, seek: bool) -> Piece:
    return Piece.of(excerpt(source, place * PIECE_SECONDS, (place + 1) * PIECE_SECONDS, seek))
