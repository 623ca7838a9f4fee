"""CMU's AN4 corpus: `etc/an4_SPLIT.fileids` lists the audio under `wav`, `.transcription` the text."""

import gzip
import hashlib
import http.client
import os
import re
import shutil
import tarfile
import tempfile
import urllib.request
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath

from filelock import FileLock

from asrkit.data.manifest import Utterance
from asrkit.errors import UserError
from asrkit.files import cache_dir, read_lines

URL = "https://github.com/cmusphinx/an4/archive/b567d132f43304e70a2b2eca6077f22255311812.tar.gz"
MAX_BYTES = 500_000_000  # unpacked; the corpus is about a fifth of this
TIMEOUT = 30  # seconds of silence from the server
TRAIN = "etc/an4_train.transcription"


def read_an4(path: Path) -> Iterator[Utterance]:
    """One split, named by either of its two files. Their lines are paired by id, not by position."""
    listing, transcription = path.with_suffix(".fileids"), path.with_suffix(".transcription")
    wav = Path(os.path.abspath(path)).parent.parent / "wav"
    stems = {PurePosixPath(line.strip()).name: wav / line.strip() for _, line in read_lines(listing)}
    unused = set(stems)
    for number, line in read_lines(transcription):
        origin = f"{transcription}:{number}"
        text, bracket, rest = line.strip().rpartition("(")
        if not bracket or not rest.endswith(")"):
            raise UserError(f"{origin}: no id at the end; write each line like YES (an251-fash-b)")
        name = rest[:-1].strip()
        if name not in stems:
            raise UserError(f"{origin}: {name} is not in {listing.name}; add it there or remove this line")
        unused.discard(name)
        files = [Path(f"{stems[name]}{suffix}") for suffix in (".wav", ".flac", ".sph")]
        audio = next(filter(os.path.isfile, files), files[0])
        text = " ".join(re.sub("(?i)</?s>", " ", text).split())
        speaker = audio.parent.name
        tags = {"sex": speaker[0]} if speaker.startswith(("f", "m")) else {}
        yield Utterance(name, audio, text, speaker=speaker, tags=tags, origin=origin)
    if unused:
        raise UserError(
            f"{transcription}: no line for {min(unused)}; add one or remove it from {listing.name}"
        )


def download(url: str = URL) -> Path:
    """The corpus folder, fetched on the first call. It appears whole or not at all."""
    root = cache_dir("downloads") / f"an4-{hashlib.sha256(url.encode()).hexdigest()[:12]}"
    with FileLock(f"{root}.lock"):
        if root.is_dir():
            return root
        with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            try:
                _unpack(url, Path(scratch)).rename(root)
            except (
                OSError,
                EOFError,
                ValueError,
                zlib.error,
                tarfile.TarError,
                http.client.HTTPException,
            ) as e:
                raise UserError(
                    f"{url}: download failed ({e}); unpack AN4 yourself and set data.root"
                ) from None
    return root


def _unpack(url: str, folder: Path) -> Path:
    """Stream the archive's plain files into `folder`. Links, devices and permissions are never created."""
    with (
        urllib.request.urlopen(url, timeout=TIMEOUT) as response,
        gzip.GzipFile(fileobj=response) as stream,
        tarfile.open(fileobj=stream, mode="r|") as archive,
    ):
        for member in archive:
            name = PureWindowsPath(member.name)  # This flavour knows both separators, and drives.
            if name.anchor or ".." in name.parts:
                raise ValueError(f"the archive holds the unsafe path {member.name}")
            if member.offset_data + member.size > MAX_BYTES or member.issparse():
                raise ValueError(f"the archive holds over {MAX_BYTES:,} bytes")
            if member.isfile() and (source := archive.extractfile(member)):
                target = folder.joinpath("files", *name.parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with open(target, "wb") as file:
                    shutil.copyfileobj(source, file)
        stream.read(2**20)  # Past the padding, gzip checks its length and checksum.
    for found in folder.glob(f"**/{TRAIN}"):
        return found.parent.parent
    raise ValueError(f"the archive holds no {TRAIN}")
