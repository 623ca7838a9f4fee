"""Utterance ids in files whose syntax forbids some characters."""

import re
from collections.abc import Iterable, Iterator

NOT_IN_ID = ',;"`，'  # in an `id text` file, signs of CSV, of Markdown, or of lines without ids
UNKNOWN_SPEAKER = "unknown"

_UNSAFE = re.compile(rf"[\s\x00-\x1f\ufeff(){NOT_IN_ID}]|^[#{{]")


def plain(name: str) -> str:
    """An id that can start a Kaldi line or end a trn line: `a (1)` becomes `a%20%281%29`."""
    return _UNSAFE.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), name)


def with_speaker(name: str, speaker: object) -> str:
    """An id for a trn file, where all before the first hyphen is the speaker."""
    return plain(UNKNOWN_SPEAKER if speaker is None else str(speaker)).replace("-", "%2D") + "-" + plain(name)


def distinct(names: Iterable[str]) -> Iterator[str]:
    """The names, with a number after any that has come before."""
    seen: dict[str, int] = {}
    for name in names:
        new = name
        while new in seen:
            seen[name] += 1
            new = f"{name}#{seen[name]}"
        seen[new] = 1
        yield new
