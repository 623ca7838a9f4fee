"""How Han characters are pronounced in Mandarin."""

from functools import cache
from typing import NamedTuple


class Syllable(NamedTuple):
    initial: str  # empty where the syllable begins with its vowel
    final: str
    tone: str


@cache
def syllable(token: str) -> Syllable | None:
    """A character's commonest reading, or None for any other token."""
    if len(token) != 1 or token < "\u3007":  # Other scripts need not wait for the dictionary to load.
        return None
    from pypinyin.contrib.tone_convert import to_finals_tone3, to_initials
    from pypinyin.pinyin_dict import pinyin_dict

    if not (reading := pinyin_dict.get(ord(token), "").partition(",")[0]):
        return None
    final = to_finals_tone3(reading, strict=False, neutral_tone_with_five=True)
    return Syllable(to_initials(reading, strict=False), final[:-1], final[-1:])
