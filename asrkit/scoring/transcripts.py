"""Reading the files that hold references and hypotheses."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from asrkit.errors import UserError
from asrkit.files import read_lines

Row = tuple[str, str, str]  # place in the file, id, text

_HEADER = re.compile(r"(id|key|utt|utt_?id)\s+(text|transcript|transcription|sentence|ref|hyp)", re.I)
_NOT_IN_ID = re.compile('[,;"`，]')  # signs of CSV, of Markdown, or of lines without ids
_TRN_ID = re.compile(r"\(\S*[\d_]\S*\)\s*$")


def read_transcripts(path: str | os.PathLike[str]) -> dict[str, str]:
    """Text by id, from JSON Lines, Kaldi's `id text`, or any corpus that training reads."""
    transcripts: dict[str, str] = {}
    for place, name, text in _rows(Path(os.path.expanduser(path))):
        if name in transcripts:
            raise UserError(f"{place}: the id {name:.60} is used twice; give each line an id of its own")
        transcripts[name] = text
    if not transcripts:
        raise UserError(f"{path}: no transcripts; write each line as an id, a space and the text")
    return transcripts


def _rows(path: Path) -> Iterator[Row]:
    suffix = path.suffix.lower()
    if os.path.isdir(path) or suffix in (".transcription", ".fileids"):
        return _corpus_rows(path)
    if suffix == ".csv":
        raise UserError(f"{path}: CSV is not read; save the ids and texts with a tab between them")
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe would lose the lines that we peek at
        raise UserError(f"{path}: not a plain file; save the transcripts to a file first")
    head = [line.strip() for _, line in islice(read_lines(path), 20)]
    if any(line.startswith("{") for line in head):
        return _json_rows(path)
    if any({"path", "sentence"} <= {cell.strip() for cell in line.lower().split("\t")} for line in head):
        return _corpus_rows(path)
    if head and all(map(_TRN_ID.search, head)):
        raise UserError(f"{path}: the ids end the lines, as in sclite's trn; move each to the start")
    return _kaldi_rows(path)


def _corpus_rows(path: Path) -> Iterator[Row]:
    from asrkit.data.corpora import read_corpus

    return ((utterance.origin, utterance.id, utterance.text) for utterance in read_corpus(path))


def _json_rows(path: Path) -> Iterator[Row]:
    from asrkit.data.manifest import read_records

    for number, record in read_records(path):
        name, text = record.get("id"), record.get("text")
        if type(name) not in (str, int) or not str(name).strip() or not isinstance(text, str):
            raise UserError(f'{path}:{number}: no id or no text; write lines like {{"id": "a", "text": "b"}}')
        yield f"{path}:{number}", str(name).strip(), text


def _kaldi_rows(path: Path) -> Iterator[Row]:
    first = None
    for number, line in read_lines(path):
        place, line = f"{path}:{number}", line.lstrip("\ufeff").strip()  # joined files repeat their BOM
        if not line or line.startswith("#"):
            continue
        name, text = (*line.split(maxsplit=1), "")[:2]
        if "\t" in text:
            raise UserError(f"{place}: more than two columns; keep the id, one tab and the text")
        if mark := _NOT_IN_ID.search(name):
            raise UserError(f"{place}: {mark[0]} in the id; write a bare id, a space or tab, and the text")
        if first and "\t" in line and "\t" not in first and " " in first:
            raise UserError(f"{place}: a tab, but the first line has none; remove any title, or use tabs")
        if not _HEADER.fullmatch(line):
            yield place, name, text
        elif first:  # what came before may be a title or transcripts
            raise UserError(f"{place}: a header below the first line; remove it, and any title above it")
        first = first or line
