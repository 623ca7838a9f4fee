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


def read_corpus(path: Path) -> Iterator[Utterance]:
    """The utterances of a manifest, of a split's file, or of a corpus folder's test split."""
    path = Path(os.path.expanduser(path))
    if os.path.isdir(path):
        splits = corpus_splits(path)
        if "test" not in splits:
            raise UserError(f"{path}: no test split; name a file, such as {next(iter(splits.values()))}")
        path = splits["test"]
    seen: set[str] = set()
    for utterance in READERS.get(path.suffix.lower(), read_manifest)(path):
        if utterance.id in seen:
            raise UserError(f"{utterance.origin}: the id {utterance.id} is used twice; make each id unique")
        seen.add(utterance.id)
        yield utterance
    if not seen:
        raise UserError(f"{path}: no utterances; give a corpus that has some")
