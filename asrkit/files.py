"""Reading users' text files, writing ours safely, and finding the folders that commands share."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from asrkit.errors import UserError

MAX_LINE = 1_000_000  # characters
MAX_TEXT = 10_000_000


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; check the path") from None


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered, non-blank lines of a UTF-8 file, without their line ends."""
    with _opened(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise UserError(f"{path}:{number}: a line may hold {MAX_LINE:,} characters; split it")
            if not line.isspace():
                yield number, line.rstrip("\n")


def read_text(path: Path) -> str:
    """A small UTF-8 file, such as a recipe."""
    with _opened(path) as file:
        if len(text := file.read(MAX_TEXT + 1)) > MAX_TEXT:
            raise UserError(f"{path}: over {MAX_TEXT:,} characters; check that it is the right file")
        return text


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_lines(path: Path, records: Iterable[object]) -> None:
    write_text(path, "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=1) + "\n")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block succeeds, so no reader sees half a file."""
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def cache_dir(kind: str) -> Path:
    """The folder for one kind of file that can be rebuilt: decoded audio, n-gram tables, downloads."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "asrkit"
    folder = Path(os.environ.get("ASRKIT_CACHE") or default).expanduser() / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def model_dir(path: str | os.PathLike[str]) -> Path:
    """The model folder that `path` names: itself, or the one inside a run folder."""
    given = Path(path).expanduser()
    for folder in (given, given / "model"):
        if (folder / "model.safetensors").is_file():
            return folder
    raise UserError(f"{given}: no model.safetensors here or in model/; give a model or a finished run folder")
