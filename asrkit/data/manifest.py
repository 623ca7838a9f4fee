"""The utterance, and the native manifest: JSON Lines of `{"id", "audio", "text"}`."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asrkit.errors import UserError
from asrkit.files import read_lines

EXAMPLE = '{"id": "a", "audio": "a.wav", "text": "..."}'
MAX_CHANNELS = 64
MAX_SECONDS = 12 * 3600  # of one recording


@dataclass(frozen=True)
class Utterance:
    """A transcript and the audio that it describes: a whole file, or its seconds `start` to `end`."""

    id: str
    audio: Path
    text: str
    start: float | None = None
    end: float | None = None
    channel: int | None = None  # from 0; None mixes the channels
    speaker: str | None = None
    tags: dict[str, Any] = field(default_factory=dict)
    origin: str = ""  # "file:line", for messages
    duration: float | None = None  # seconds, if the corpus states them and its format's figure can be trusted
    member: tuple[int, int] | None = None  # (offset, size) of the audio's bytes, if `audio` is a tar archive
    command: str | None = None  # a shell command that prints the audio; `audio` is then its working folder

    def field(self, name: str) -> Any | None:
        """The id, text, speaker or tag of that name; None if this utterance has none."""
        return getattr(self, name) if name in ("id", "text", "speaker") else self.tags.get(name)

    def record(self) -> dict[str, Any]:
        """Its line in a native manifest."""
        optional = {"start": self.start, "end": self.end, "channel": self.channel, "speaker": self.speaker}
        given = {key: value for key, value in optional.items() if value is not None}
        return {"id": self.id, "audio": str(self.audio.absolute()), "text": self.text, **given, **self.tags}


def read_records(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """The objects of a JSON Lines file, with their line numbers."""
    for number, line in read_lines(path):
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too large a value")
            raise UserError(f"{path}:{number}: not JSON ({cause}); write each line like {EXAMPLE}") from None
        if not isinstance(record, dict):
            raise UserError(f"{path}:{number}: not a JSON object; write each line like {EXAMPLE}")
        yield number, record


def read_manifest(path: Path) -> Iterator[Utterance]:
    """The utterances of a native manifest. Relative audio paths start at its folder."""
    folder = path.absolute().parent
    for number, record in read_records(path):
        yield _utterance(record, folder, f"{path}:{number}")


def _utterance(record: dict[str, Any], folder: Path, origin: str) -> Utterance:
    def take(key: str, types: tuple[type, ...], wanted: str, limit: int | None = None) -> Any:
        value = record.pop(key, None)
        if value is None and key in ("id", "audio", "text"):
            raise UserError(f'{origin}: no "{key}"; write each line like {EXAMPLE}')
        if value is not None and (type(value) not in types or (limit and not 0 <= value <= limit)):
            raise UserError(f'{origin}: "{key}" must be {wanted}, not {json.dumps(value)[:40]}')
        return value

    for key in record:  # As a tag, "Start" would silently select the whole recording.
        known = key.strip().lower()
        if known != key and known in ("id", "audio", "text", "start", "end", "channel", "speaker"):
            raise UserError(f'{origin}: write the key "{key}" as "{known}"')
    name = str(take("id", (str, int), "a string")).strip()
    audio, text = take("audio", (str,), "a path"), take("text", (str,), "a string")
    seconds = f"a number of seconds from 0 to {MAX_SECONDS}"
    start, end = (take(key, (float, int), seconds, MAX_SECONDS) for key in ("start", "end"))
    channel = take("channel", (int,), f"a whole number from 0 to {MAX_CHANNELS - 1}", MAX_CHANNELS - 1)
    speaker = take("speaker", (str, int), "a string")
    speaker = None if speaker is None else str(speaker).strip() or None
    if not name or not audio:
        raise UserError(f'{origin}: "{"audio" if name else "id"}" is empty; fill it in')
    if end is not None and end <= (start or 0):
        raise UserError(f'{origin}: "end" ({end}) must come after "start" ({start or 0}); it is no duration')
    try:
        f"{name}{text}{speaker}{audio}".encode()
    except UnicodeEncodeError:
        raise UserError(f"{origin}: a \\u escape is half of a surrogate pair; mend or remove it") from None
    file = folder / os.path.expanduser(audio)
    return Utterance(name, file, text, start, end, channel, speaker, record, origin)
