"""Words and tokens with their times."""

import sys
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple


class Span(NamedTuple):
    text: str
    start: float  # seconds
    end: float
    confidence: float  # from 0 to 1
    before: str = ""  # what parts it from the previous word: a space, a line break or nothing


class Spans(Sequence[Span]):
    """A list that keeps thousandths in one array, so that ten hours of words take a few megabytes."""

    def __init__(self, spans: Iterable[Span] = ()):
        self._texts: list[str] = []
        self._numbers = array("i")
        self.extend(spans)

    def extend(self, spans: Iterable[Span]) -> None:
        for text, start, end, confidence, before in spans:
            self._texts.append(sys.intern(before + text))
            self._numbers.extend((round(1000 * start), round(1000 * end), round(1000 * confidence)))

    def __len__(self) -> int:
        return len(self._texts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(at := range(len(self))[index], range):
            return [self[one] for one in at]
        start, end, confidence = self._numbers[3 * at : 3 * at + 3]
        text = self._texts[at].lstrip()
        return Span(text, start / 1000, end / 1000, confidence / 1000, self._texts[at].removesuffix(text))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))
