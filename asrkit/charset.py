"""Bytes into text. Windows saves Chinese as UTF-16 or GB18030; any other legacy encoding must be named."""

import codecs
import functools
import logging
from collections.abc import Iterable, Iterator

from asrkit.errors import UserError

BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_REMEDY = "save it as UTF-8, or name its encoding, as in data.encoding=gb18030 (or big5, cp1252, utf-16-le)"


def check_encoding(named: str | None) -> None:
    try:
        "a".encode("utf-8" if named is None else named)
    except (LookupError, ValueError):
        raise UserError(f"data.encoding={named}: unknown; give a name such as gb18030 or big5") from None


def decode(blocks: Iterable[bytes], place: object, named: str | None = None) -> Iterator[str]:
    """The text of a file's blocks. The choice waits for the first block that is not ASCII, however late."""
    stream, encoding, decoder, line = iter(blocks), "", None, 1
    for block in stream:
        if not decoder and not (block.isascii() and b"\0" not in block):
            encoding = choose(block := block + next(stream, b""), str(place), named, line)
            decoder = codecs.getincrementaldecoder(encoding)()
        try:
            text = decoder.decode(block) if decoder else block.decode()
        except UnicodeError as error:
            line += block.count(b"\n", 0, getattr(error, "start", 0))
            raise UserError(f"{place}:{line}: not {encoding} text here; mend it, or {_REMEDY}") from None
        line += text.count("\n")
        yield text
    if decoder and decoder.getstate()[0]:
        raise UserError(f"{place}:{line}: ends inside a {encoding} character; copy it again, or {_REMEDY}")


@functools.lru_cache(maxsize=4)  # A file is opened to be recognised, then to be read; give the notice once.
def choose(sample: bytes, place: str, named: str | None = None, line: int = 1) -> str:
    """What the bytes are marked as, else UTF-8 if they can be, else what was named or is guessed."""
    if marked := [name for bom, name in BOMS.items() if sample.startswith(bom)]:
        return marked[0]
    try:
        if "\0" not in codecs.utf_8_decode(sample)[0]:  # The sample may end inside a character.
            return "utf-8"
    except UnicodeDecodeError as error:
        line += sample.count(b"\n", 0, error.start)
    if named:
        return codecs.lookup(named).name
    from charset_normalizer import from_bytes

    # Much else decodes as GB18030, so it must beat some rivals. A few Chinese words would pass for Korean.
    lines = b"\n".join([one for one in sample.splitlines() if not one.isascii()][:100])
    short = sum(byte > 127 for byte in lines) <= 400
    best = from_bytes(
        lines, cp_isolation=["gb18030", "cp1252", *(() if short else ("cp932", "cp949"))]
    ).best()
    words = "".join(char for char in str(best) if not char.isascii())
    if not best or best.encoding != "gb18030" or (short and not _everyday_chinese(words)):
        cause = f"{place}: holds NUL bytes" if b"\0" in sample else f"{place}:{line}: not UTF-8 text"
        raise UserError(f"{cause}; {_REMEDY}")
    logging.getLogger(__name__).warning(
        "%s: read as GB18030 (%s); if not so, set data.encoding", place, words[:10]
    )
    return "gb18030"


def _everyday_chinese(text: str) -> bool:
    """Mostly GB2312's punctuation and Han rows, and in a sentence some from row C9 on, where Hangul ends."""
    rows = text.encode("gb2312", "ignore")[::2]
    usual = sum(row in (0xA1, 0xA3) or row >= 0xB0 for row in rows)
    return usual >= 0.8 * len(text) and (len(text) < 10 or max(rows) >= 0xC9)
