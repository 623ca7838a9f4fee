"""Decoded audio on disk.

A shard is `NAME.pcm`, recordings end to end as int16, and `NAME.npy`, a row of `ENTRY` for each. Shards
never change, and the index is written last, so readers need no lock and never see half of one.
"""

import functools
import hashlib
import math
import os
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from asrkit.data.audio import decode, peak
from asrkit.errors import UserError
from asrkit.files import cache_dir, replacing

VERSION = 1  # Raise it when the format or the decoded samples change.
SHARD_SAMPLES = 2**28  # 4.7 hours: the most work that an interruption loses
PENDING_BYTES = 2**27  # of source files being decoded at once
ENTRY = np.dtype(
    [
        ("key", "S16"),
        ("shard", "<i4"),
        ("offset", "<i8"),
        ("length", "<i8"),
        ("step", "<f4"),
        ("damaged", "?"),
    ]
)

Source = tuple[str, int | None]  # an absolute path and a channel
Encoded = tuple[np.ndarray, float, bool]  # int16 samples, the value of one step, and whether damaged


@dataclass(frozen=True)
class Cached:
    entries: np.ndarray  # one ENTRY per source; shard -1 if it is unreadable
    shards: list[str]
    failures: dict[int, str]  # why, by source. These are not cached, since the cause may pass.


def fetch(sources: Sequence[Source]) -> Cached:
    """Where each of these distinct sources lies in the cache, after decoding those that it lacks."""
    keys = np.fromiter(map(_key, sources), "S16", len(sources))
    failures: dict[int, str] = {}
    try:
        folder = cache_dir("audio").absolute()
        entries, shards = _look_up(folder, keys)
        if (entries["shard"] < 0).any():
            # Processes with the same job, such as the ranks of one run, take turns; others do not wait.
            job = folder / hashlib.blake2b(keys.tobytes(), digest_size=16).hexdigest()
            with FileLock(job.with_suffix(".lock")):
                missing = np.flatnonzero(_look_up(folder, keys)[0]["shard"] < 0)
                decoded = _decode_all(sources, missing, failures)
                while _write_shard(job.with_suffix(".part"), decoded, keys):
                    pass
            entries, shards = _look_up(folder, keys)
    except OSError as error:
        raise UserError(f"cannot use the audio cache ({error}); free space or set ASRKIT_CACHE") from None
    return Cached(entries, shards, failures)


def read(shard: str, offset: int, length: int, step: float) -> np.ndarray:
    """Cached samples as float32."""
    return np.multiply(_mapped(shard)[offset : offset + length], step, dtype=np.float32)


@functools.lru_cache(maxsize=128)  # Each map holds a file descriptor.
def _mapped(shard: str) -> np.ndarray:
    try:
        return np.asarray(np.memmap(shard, "<i2", "r"))
    except FileNotFoundError:
        raise UserError(f"{shard}: the audio cache was deleted while in use; run the command again") from None


def _stamp(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except (OSError, ValueError):  # Decoding will say why.
        return 0, 0
    return status.st_size, status.st_mtime_ns


def _key(source: Source) -> bytes:
    return hashlib.blake2b(repr((VERSION, source, _stamp(source[0]))).encode(), digest_size=16).digest()


def _look_up(folder: Path, keys: np.ndarray) -> tuple[np.ndarray, list[str]]:
    entries = np.zeros(len(keys), ENTRY)
    entries["shard"] = -1
    shards: list[str] = []
    order = np.argsort(keys)
    ordered = keys[order]
    for file in sorted(folder.glob("[!.]*.npy")) if len(keys) else ():
        index = _read_index(file)
        places = np.searchsorted(ordered, index["key"]).clip(max=len(keys) - 1)
        hits = ordered[places] == index["key"]
        if hits.any():
            index["shard"] = len(shards)
            entries[order[places[hits]]] = index[hits]
            shards.append(str(file.with_suffix(".pcm")))
    return entries, shards


def _read_index(file: Path) -> np.ndarray:
    """A shard's entries; none if either of its files was lost or cut, so that they are decoded again."""
    try:
        index = np.load(file)
        size = file.with_suffix(".pcm").stat().st_size
        if index.dtype == ENTRY and size == 2 * index["length"].sum():
            return index
    except (OSError, ValueError, EOFError):
        pass
    return np.zeros(0, ENTRY)


def _encode(source: Source) -> Encoded:
    """Fill int16's range whatever the loudness. A step that is a power of two keeps 16-bit audio exact."""
    recording = decode(*source)
    if not len(recording.samples):
        raise UserError(f"{source[0]}: holds no samples; replace the file")
    step = 2.0 ** (math.ceil(math.log2(max(peak(recording.samples), 1e-30))) - 15)
    steps = np.divide(recording.samples, np.float32(step), out=recording.samples)
    return np.rint(steps, out=steps).clip(-32768, 32767, out=steps).astype("<i2"), step, recording.damaged


def _decode_all(
    sources: Sequence[Source], wanted: np.ndarray, failures: dict[int, str]
) -> Iterator[tuple[int, Encoded]]:
    """Decode on every core, in order, only a few files ahead of the consumer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    pending: deque[tuple[int, int, Future[Encoded]]] = deque()

    def finish_one() -> Iterator[tuple[int, Encoded]]:
        index, _, future = pending.popleft()
        try:
            yield index, future.result()
        except UserError as error:
            failures[index] = str(error)

    with ThreadPoolExecutor(cores) as pool:
        for index in tqdm(wanted.tolist(), "decoding audio", unit="file", disable=None, leave=False, delay=1):
            pending.append((index, _stamp(sources[index][0])[0], pool.submit(_encode, sources[index])))
            while len(pending) > 4 * cores or sum(size for _, size, _ in pending) > PENDING_BYTES:
                yield from finish_one()
        while pending:
            yield from finish_one()


def _write_shard(scratch: Path, decoded: Iterator[tuple[int, Encoded]], keys: np.ndarray) -> bool:
    """Move one shard's worth of `decoded` into the cache; False if nothing was left."""
    rows, offset = [], 0
    try:
        with open(scratch, "wb") as pcm:  # Named after the job, so a retry overwrites what a kill left.
            for index, (samples, step, damaged) in decoded:
                pcm.write(samples.data)
                rows.append((keys[index], 0, offset, len(samples), step, damaged))
                if (offset := offset + len(samples)) >= SHARD_SAMPLES:
                    break
            pcm.flush()
            os.fsync(pcm.fileno())
        if rows:
            shard = scratch.replace(scratch.with_name(f"{uuid.uuid4().hex}.pcm"))
            with replacing(shard.with_suffix(".npy")) as file:
                np.save(file, np.array(rows, ENTRY))
    finally:
        scratch.unlink(missing_ok=True)
    return bool(rows)
