"""Bytes into text. Windows saves Chinese as UTF-16 or GB18030; any other legacy encoding must be named."""

import codecs
import functools
import logging
import re
from collections.abc import Iterable, Iterator

from asrkit.errors import UserError

SAMPLE = 1 << 16  # bytes, from the first that is not ASCII, that decide a file's encoding
ENOUGH = 40  # characters, for charset-normalizer's statistics to be trusted
BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# GB18030 decodes almost any bytes, so it counts only if it fits better than these.
_RIVALS = ["cp950", "cp932", "euc_jp", "cp949", "cp1252", "cp1251", "cp874"]
_REMEDY = "save it as UTF-8, or name its encoding, as in data.encoding=gb18030 (or big5, shift_jis, cp1252)"
_ASCII = re.compile(rb"[\0-\x7f]*")
_COMMON = re.compile(rb"\xa1[\xa1-\xbf]|[\xa3\xb0-\xd7][\xa1-\xfe]")
_HAN_IN_UTF8 = re.compile(rb"(?:[\xe4-\xe9][\x80-\xbf]{2}){4}")


def check_encoding(named: str | None) -> None:
    try:
        "a".encode("utf-8" if named is None else named)
    except (LookupError, ValueError):
        raise UserError(f"data.encoding={named}: unknown; give a name such as gb18030 or big5") from None


def decode(blocks: Iterable[bytes], place: object, named: str | None = None) -> Iterator[str]:
    """The text of a file's blocks. The choice waits for the first byte that is not ASCII, however late."""
    stream, encoding, decoder, lines = iter(blocks), "", None, 1
    for number, block in enumerate(stream):
        if not decoder and not (block.isascii() and (number or b"\0" not in block)):
            block += next(stream, b"")
            marked = (name for bom, name in BOMS.items() if not number and block.startswith(bom))
            encoding = next(marked, None) or choose(block, place, named)
            decoder = codecs.getincrementaldecoder(encoding)()
        if decoder and not encoding.startswith("utf") and _HAN_IN_UTF8.search(block):
            raise UserError(f"{place}: mixes UTF-8 with {encoding}; save all of it as UTF-8")
        try:
            text = decoder.decode(block) if decoder else block.decode()
        except UnicodeError as error:
            lines += block.count(b"\n", 0, getattr(error, "start", 0))
            raise UserError(f"{place}:{lines}: not {encoding} text here; mend it, or {_REMEDY}") from None
        lines += text.count("\n")
        yield text
    if decoder and decoder.getstate()[0]:
        raise UserError(f"{place}:{lines}: ends inside a {encoding} character; copy it again, or {_REMEDY}")


def choose(data: bytes, place: object, named: str | None = None) -> str:
    """The encoding of bytes that have no byte-order mark. One command may read files of several kinds."""
    if b"\0" in data[:SAMPLE]:
        if named and codecs.lookup(named).name.startswith(("utf-16-", "utf-32-")):
            return named
        raise UserError(f"{place}: holds NUL bytes; give text, or for UTF-16 set data.encoding=utf-16-le")
    first = _ASCII.match(data).end()  # type: ignore[union-attr]
    sample = data[max(first - 1, 0) :][:SAMPLE]
    # A sample that was cut may end inside a character.
    text = codecs.utf_8_decode(sample, "surrogateescape", len(sample) < SAMPLE)[0]
    bad = len(re.findall("[\udc80-\udcff]", text))
    wide = len(re.findall("[\u0800-\ud7ff\ue000-\U0010ffff]", text))
    narrow = len(re.findall("[\x80-\u07ff]", text))
    # A word in a legacy encoding can be valid UTF-8 by chance: 谢谢 in GB18030 is лл. A sentence cannot.
    odd = re.search("[\u0100-\u07ff]", text) and not re.search("[A-Za-z][\x80-\u07ff]", text)
    if not bad and not (named and odd and not wide and narrow <= 8):
        return "utf-8"
    if bad and 3 * wide + narrow > max(4 * bad, 8):  # Decoding will name the damaged line.
        return "utf-8"
    if named:
        return codecs.lookup(named).name
    if _is_gb18030(sample, str(place)):
        return "gb18030"
    raise UserError(f"{place}: not UTF-8, and its encoding cannot be told for sure; {_REMEDY}")


@functools.lru_cache(maxsize=16)  # A file is opened to be recognised, then to be read; say it once.
def _is_gb18030(sample: bytes, place: str) -> bool:
    from charset_normalizer import from_bytes

    runs = re.findall(rb"(?:[\x80-\xff][\0-\xff])+", sample)  # The ASCII of a manifest would drown them.
    pairs = re.findall(rb"(?s)..", b"".join(runs))
    best = from_bytes(b"\n".join(runs), cp_isolation=["gb18030", *_RIVALS]).best()
    if best and len(pairs) >= ENOUGH and best.encoding != "cp949":  # It takes lists of names for Korean.
        return best.encoding == "gb18030"
    # Too few words for statistics. They pass if they are punctuation and the 3,755 commonest Han characters
    # (lead bytes B0 to D7), some beyond the rows of Hangul and of Big5's common characters (from C9), and do
    # not all spell Latin or Cyrillic letters (from C0).
    common = [pair for pair in pairs if _COMMON.fullmatch(pair)]
    beyond = sum(pair[0] >= 0xC9 for pair in common)
    mostly = len(common) >= 0.9 * len(pairs) > 1
    if not (mostly and 6 * beyond >= len(common) and min(b"".join(common)) < 0xC0):
        return False
    words = runs[0][:20].decode("gb18030", "replace")
    logging.getLogger(__name__).warning(
        "%s: read as GB18030 (%s); if not so, set data.encoding", place, words
    )
    return True
