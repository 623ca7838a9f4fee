"""Finding the train, dev and test sets in a corpus's folder."""

import os
import re
from pathlib import Path

from asrkit.data.formats import aishell, archives, detect
from asrkit.data.formats.reading import AUDIO, Reading
from asrkit.errors import UserError

NAMES = {"train": "train|training", "dev": "dev|valid|validation|val", "test": "test|testing|eval"}
_FILE = r"\.(jsonl?(\.gz)?|tsv|csv|list)"
# How a split's file or folder may be named, the most exact first. A folder's name ends in a slash here.
_FORMS = (
    r"{}\.jsonl",
    r"{}\.tsv",
    r"{}" + _FILE,
    r"{}/",
    r"{}-(clean|other)(-\d+)?/",  # LibriSpeech's subsets
    r"an4_{}\.transcription",
    r"(?=.*cuts)(.*[-_.])?{}([-_.].*)?" + _FILE,
    r"(?=.*supervisions)(.*[-_.])?{}([-_.].*)?" + _FILE,
    r"(?!.*(recordings|hyp))(.*[-_.])?{}([-_.].*)?" + _FILE,
    r"{}[-_.]wav\.scp",
    r"{}[-_.\d].*/",
)
_INNER = ("etc", "data", "manifests", "LibriSpeech")  # folders that may hold the splits


def splits(root: Path, reading: Reading) -> dict[str, list[Path]]:
    """The candidates for each split that a folder has. It has none if it is one set, or no corpus."""
    if aishell.is_split(root) or not os.path.isdir(root):
        return {}
    if wav := aishell.wav_folder(root):
        paths = [wav / split for split in NAMES]
        return {path.name: [path] for path in paths if path.is_dir() or aishell.packed(path, reading)}
    own = detect.list_in(root, reading)
    for folder in (root, *(root / name for name in _INNER)):
        if os.path.isdir(folder) and (found := _named(folder, reading, files_only=bool(own))):
            return found
        if own:
            break
    return {}


def _named(folder: Path, reading: Reading, files_only: bool) -> dict[str, list[Path]]:
    entries = (
        entry for entry in reading.listing(folder) if not entry.name.lower().endswith((*AUDIO, ".txt"))
    )
    names = [entry.name + "/" * entry.is_dir() for entry in entries if not (files_only and entry.is_dir())]
    found = {}
    for split, words in NAMES.items():
        for form in _FORMS:
            pattern = re.compile(form.format(f"({words})"), re.I)
            if paths := [folder / name for name in names if pattern.fullmatch(name)]:
                found[split] = paths
                break
    return found


def chosen(paths: list[Path], split: str) -> list[Path]:
    """LibriSpeech's subsets add up to a split. Other sets, such as train_sp and train_10k, may overlap."""
    if len(paths) > 1 and not all(re.fullmatch(r"\w+-(clean|other)(-\d+)?", path.name) for path in paths):
        names = ", ".join(path.name for path in paths[:6])
        raise UserError(
            f"{paths[0].parent}: several {split} sets ({names}); name one, or list them in data.{split}"
        )
    return paths


def opened(path: Path, reading: Reading) -> Path:
    """The path itself or, for a compressed archive of a corpus, its folder in the cache."""
    if archives.form(path) != "tar.gz":
        return path
    reading.sources.add(str(path))
    folder = archives.unpacked(path)
    while (
        len(entries := reading.listing(folder)) == 1 and entries[0].is_dir() and not splits(folder, reading)
    ):
        folder /= entries[0].name
    return folder
