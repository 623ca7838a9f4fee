"""Recognising a corpus, and choosing its reader."""

import os
from collections.abc import Iterator
from pathlib import Path

from asrkit.data.an4 import read_an4
from asrkit.data.commonvoice import read_commonvoice
from asrkit.data.manifest import Utterance, read_manifest
from asrkit.errors import UserError

READERS = {".tsv": read_commonvoice, ".transcription": read_an4, ".fileids": read_an4}
LAYOUTS = ("{}.jsonl", "{}.tsv", "etc/an4_{}.transcription")


def corpus_splits(root: Path) -> dict[str, Path]:
    """The files of those of the splits train, dev and test that a corpus folder has."""
    root = Path(os.path.expanduser(root))
    if not os.path.isdir(root):
        raise UserError(f"{root}: not a folder; give the corpus's folder")
    for layout in LAYOUTS:
        files = {split: root / layout.format(split) for split in ("train", "dev", "test")}
        if found := {split: file for split, file in files.items() if os.path.isfile(file)}:
            return found
    expected = ", ".join(layout.format("train") for layout in LAYOUTS)
    raise UserError(f"{root}: not a known corpus (it has none of {expected}); give a manifest file")


def split_file(given: str | os.PathLike[str], split: str) -> Path:
    """The file itself or, for a corpus folder, the file of that split."""
    path = Path(os.path.expanduser(given))
    if not os.path.exists(path):
        raise UserError(f"{path}: No such file or directory; check the path")
    if not os.path.isdir(path):
        return path
    if split not in (splits := corpus_splits(path)):
        raise UserError(f"{path}: no {split} split; name a file, such as {next(iter(splits.values()))}")
    return splits[split]


def read_corpus(path: Path) -> Iterator[Utterance]:
    """The utterances of a manifest, of a split's file, or of a corpus folder's test split."""
    path = split_file(path, "test")
    seen: set[str] = set()
    for utterance in READERS.get(path.suffix.lower(), read_manifest)(path):
        if utterance.id in seen:
            raise UserError(f"{utterance.origin}: the id {utterance.id} is used twice; make each id unique")
        seen.add(utterance.id)
        yield utterance
    if not seen:
        raise UserError(f"{path}: no utterances; give a corpus that has some")
