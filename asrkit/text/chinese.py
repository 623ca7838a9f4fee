"""Optional folds for Mandarin, on OpenCC and cn2an. They take normalised text without tags."""

import re
from collections.abc import Callable
from functools import cache, partial

from asrkit.extras import require

Fold = Callable[[str], str]

_HAS_DIGIT = re.compile(r"\d").search


@cache
def simplifier() -> Fold:
    """Traditional characters to simplified. Regional words stay: 軟體 becomes 软体, not 软件."""
    return require("opencc", "zh", "simplifying characters").OpenCC("t2s").convert


@cache
def number_speller() -> Fold:
    """Digits to Chinese numerals. The rules prepare what cn2an alone would misread, as the comments show."""
    cn2an = require("cn2an", "zh", "spelling out numerals")
    rules: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
        (r"[^\D0-9]", lambda digit: str(int(digit[0]))),  # other scripts' digits, left as they are
        (r"(?<=\d),(?=\d{3}(?!\d))", ""),  # 1,000 as 一,零
        (r"(?<!\S)\.(?=\d)", "0."),  # .5 as .五
        (r"(?<=\d)°[cC]", "摄氏度"),  # it knows only ℃, which NFKC has taken apart
        (r"(?<![\d.-])(?!0\d)([\d.]+%?)-(?=[1-9][\d.]*(?![\d.-])\S)", r"\1到"),  # 3-5岁 as 三负五岁
        (r"(?<=[\d%])-", " "),  # 010-1234 with a minus
        (r"(?<![\d/])\d+/\d+/[\d/]+", lambda date: date[0].replace("/", " ")),  # 2024/3/5 as a fraction
        (  # 007 as 七, a telephone number in billions, and more decimals than it keeps
            r"(?<![\d.])(0\d+(?![\d月日])|\d{11,}(\.\d+)?|[\d.]*\d{17}[\d.]*)",
            lambda number: cn2an.an2cn(number[0], "direct"),
        ),
        (r"(?<![\d.])(?!\d{4}年)\d+(\.\d+)?(?=年)", lambda span: cn2an.an2cn(span[0])),  # 10年 as 一零年
    ]
    steps = [partial(re.compile(pattern).sub, replacement) for pattern, replacement in rules]

    def spell(text: str) -> str:
        if not _HAS_DIGIT(text):
            return text
        for step in steps:
            text = step(text)
        return cn2an.transform(text, "an2cn")

    return spell
