"""Any audio file or array to float32, mono, 16 kHz, within [-1, 1]."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import soundfile
import soxr

from asrkit.data.manifest import MAX_CHANNELS, MAX_SECONDS
from asrkit.errors import UserError

SAMPLE_RATE = 16000
MIN_RATE, MAX_RATE = 1000, 768_000
BLOCK = 2**22  # samples decoded at a time, so that a long file is never held at its own rate
END_SLACK = 0.1  # seconds by which a rounded end time or a header may overshoot the audio
SUFFIX = re.compile(r"\.(wav|flac|mp3|ogg|oga|opus|m4a|mp4|aac|webm|mka|wma|amr|aiff?|au|caf|sph)", re.I)
# FFmpeg's names for containers that hold their own audio. Playlists, which name other sources, are not here.
CONTAINERS = "aac,aiff,amr,asf,au,avi,caf,flac,flv,matroska,mov,mp3,mpegts,nistsphere,ogg,wav"


@dataclass(frozen=True)
class Recording:
    samples: np.ndarray
    damaged: bool  # The file is cut short or has holes; `samples` is what could be decoded.


def load_audio(
    path: str | os.PathLike[str],
    start: float | None = None,
    end: float | None = None,
    channel: int | None = None,
) -> np.ndarray:
    """A file's samples, from `start` to `end` seconds. What is damaged but audible is logged and returned."""
    recording = decode(path, channel)
    first, count, problem = locate(len(recording.samples), recording.damaged, start, end)
    if problem and not count:
        raise UserError(f"{path}: {problem}")
    if problem:
        logging.getLogger(__name__).warning("%s: %s", path, problem)
    return recording.samples if count == len(recording.samples) else recording.samples[first:][:count].copy()


def locate(length: int, damaged: bool, start: float | None, end: float | None) -> tuple[int, int, str | None]:
    """A segment's first sample and sample count in a recording of `length` samples, and what is wrong."""
    seconds = length / SAMPLE_RATE
    first = round((start or 0) * SAMPLE_RATE)
    last = length if end is None else min(round(end * SAMPLE_RATE), length)
    count = last - first if 0 <= first < last else 0
    if damaged:
        return first, count, f"truncated or damaged, and only {seconds:.2f} s decode; replace the file"
    if (not count and (start or end is not None)) or (end or 0) > seconds + END_SLACK:
        segment = f"{start or 0} s to {'the end' if end is None else f'{end} s'}"
        return first, count, f"{segment} is not within its {seconds:.2f} s; check start and end"
    return first, count, None


def conform(samples: np.ndarray, rate: int, channel: int | None = None) -> np.ndarray:
    """Convert an array of floats or PCM integers. Of two dimensions, the shorter counts the channels."""
    samples = np.asarray(samples)
    if samples.ndim not in (1, 2):
        raise UserError(f"audio has the shape {samples.shape}; give (samples,) or (samples, channels)")
    if samples.dtype.kind == "i" and samples.itemsize in (2, 4):
        samples = samples.astype(np.float32) / np.float32(2 ** (8 * samples.itemsize - 1))
    elif samples.dtype.kind != "f":
        raise UserError(f"audio has the type {samples.dtype}; give floats, int16 or int32")
    if samples.ndim == 1 or not samples.size:
        samples = samples.reshape(-1, 1)
    elif samples.shape[0] < samples.shape[1]:
        samples = samples.T
    return _convert([samples], rate, samples.shape[1], channel)


def decode(path: str | os.PathLike[str], channel: int | None = None) -> Recording:
    """A whole file, by libsndfile, which is the quicker, or else by FFmpeg."""
    try:
        if not Path(path).is_file():
            raise UserError("no such file; check the path")
        with open(path, "rb") as file:
            return _libsndfile(path, channel) or _ffmpeg(file, channel)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; check the path") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def audio_files(folder: str | os.PathLike[str]) -> list[Path]:
    """The audio files in and below a folder, sorted, without hidden ones such as macOS's `._a.wav`."""
    if not os.path.isdir(root := os.path.expanduser(folder)):
        raise UserError(f"{folder}: not a folder; check the path")
    files = Path(root).rglob("[!.]*")
    return sorted(file for file in files if SUFFIX.fullmatch(file.suffix) and not file.is_dir())


def _libsndfile(path: str | os.PathLike[str], channel: int | None) -> Recording | None:
    """None leaves the file to FFmpeg."""
    # libsndfile stops an MP3 that has no length header at a guessed length, and prints to stderr.
    if Path(path).suffix.lower() in (".mp3", ".raw"):
        return None
    try:
        with soundfile.SoundFile(path if os.name == "nt" else os.fsencode(path)) as file:
            if file.format == "MP3" or not 0 < file.frames <= MAX_SECONDS * file.samplerate:
                return None

            def blocks() -> Iterator[np.ndarray]:
                while len(block := file.read(BLOCK // file.channels, "float32", always_2d=True)):
                    yield block

            samples = _convert(blocks(), file.samplerate, file.channels, channel)
            declared = _sphere_length(path) if file.format == "NIST" else file.frames
            short = len(samples) / SAMPLE_RATE < declared / file.samplerate - END_SLACK
            return Recording(samples, short or _cut_short(file.extra_info))
    except soundfile.SoundFileError:
        return None


def _cut_short(log: str) -> bool:
    """libsndfile mends a truncated file's length, and says so only in its log."""
    sizes = re.search(r"(?:data|SSND) : (\d+) \(should be (\d+)\)", log)
    # Programs that write to a pipe declare about 2 or 4 GB, meaning "unknown".
    return "lacks an end-of-stream" in log or bool(sizes and int(sizes[2]) < int(sizes[1]) < 0x7FFF0000)


def _sphere_length(path: str | os.PathLike[str]) -> int:
    """The sample count in a SPHERE header, which libsndfile ignores."""
    with open(path, "rb") as file:
        count = re.search(rb"sample_count -i (\d{1,12})", file.read(1024))
    return int(count[1]) if count else 0


def _ffmpeg(file: BinaryIO, channel: int | None) -> Recording:
    import av  # Most corpora never need it.

    damaged = False

    def frames(container: Any) -> Iterator[Any]:
        nonlocal damaged
        for packet in container.demux(audio=0):
            try:
                yield from packet.decode()
            except av.FFmpegError:
                damaged = True
        yield None  # flushes the converter

    options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "none"}
    try:
        with av.open(file, "r", options=options, metadata_errors="ignore") as container:
            stream = container.streams.audio[0]
            rate, channels = stream.rate, len(stream.layout.channels)
            to_float = av.AudioResampler("flt", stream.layout, rate, frame_size=2**16)
            joined = (block for frame in frames(container) for block in to_float.resample(frame))
            samples = _convert(
                (b.to_ndarray().reshape(-1, channels) for b in joined), rate, channels, channel
            )
            # Elsewhere the duration is a guess. An MP3 has a start time if it has a length header.
            kind = container.format.name
            if kind.startswith(("mov", "flac")) or (kind == "mp3" and stream.start_time):
                declared = float((stream.duration or 0) * (stream.time_base or 0))
                damaged |= len(samples) / SAMPLE_RATE < declared - 2 * END_SLACK
    except (av.FFmpegError, OSError, ValueError, IndexError, AttributeError):  # The last: an unknown codec.
        raise UserError("empty, damaged or not audio; replace it or convert it to WAV") from None
    return Recording(samples, damaged)


def _convert(blocks: Iterable[np.ndarray], rate: int, channels: int, channel: int | None) -> np.ndarray:
    """Resample blocks of (samples, channels) as one signal, and make it mono."""
    if not MIN_RATE <= rate <= MAX_RATE:
        raise UserError(f"a sample rate of {rate} Hz; give audio of {MIN_RATE} to {MAX_RATE} Hz")
    if channels > MAX_CHANNELS:
        raise UserError(f"{channels} channels; give audio with at most {MAX_CHANNELS}")
    if channel is not None and not 0 <= channel < channels:
        raise UserError(f"no channel {channel}; choose one from 0 to {channels - 1}")
    parts = [np.zeros((0, channels if channel is None else 1), np.float32)]
    resampler = None if rate == SAMPLE_RATE else soxr.ResampleStream(rate, SAMPLE_RATE, parts[0].shape[1])
    length = 0
    for block in blocks:
        if (length := length + len(block)) > MAX_SECONDS * rate:
            raise UserError(f"longer than {MAX_SECONDS // 3600} hours; split it")
        block = np.ascontiguousarray(block if channel is None else block[:, [channel]], np.float32)
        parts.append(resampler.resample_chunk(block) if resampler else block)
    if resampler:
        parts.append(resampler.resample_chunk(parts[0], last=True))
    samples = _mix(np.concatenate(parts))
    loudest = peak(samples)
    if not np.isfinite(loudest):
        raise UserError("the samples hold NaN or infinity; export the audio again")
    return samples / np.float32(loudest) if loudest > 1 else samples  # Clipping would distort.


def _mix(samples: np.ndarray) -> np.ndarray:
    """The mean of the channels, or the loudest one if they cancel, as with a miswired microphone."""
    channels = samples.shape[1]
    if channels == 1:
        return samples[:, 0]
    total = np.einsum("sc->s", samples)
    energy = np.einsum("sc,sc->c", samples, samples, dtype=np.float64)
    # Unrelated channels sum to at least the energy of the loudest; a quarter of it is 6 dB of cancelling.
    if np.einsum("s,s->", total, total, dtype=np.float64) < energy.max() / 4:
        return samples[:, energy.argmax()].copy()
    return total / np.float32(channels)


def peak(samples: np.ndarray) -> float:
    """The largest magnitude; NaN if any sample is."""
    return float(np.maximum(samples.max(initial=0), -samples.min(initial=0)))
