"""Pairing references with hypotheses, and the report of their three error rates."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from asrkit.errors import UserError
from asrkit.scoring.rates import Counts, ErrorRate, count_errors
from asrkit.text.normalizer import CJK, TAG, Normalizer, characters

Transcripts = str | Sequence[str] | Mapping[str, str]

_MIXED_UNIT = re.compile(rf"{TAG.pattern[1:-1]}|[{CJK}]|[^ {CJK}]+")


@dataclass
class ScoreConfig:
    count_spaces: bool = False  # whether the spaces between words are characters for CER


@dataclass(frozen=True)
class Report:
    utterances: int  # references
    cer: ErrorRate  # characters
    wer: ErrorRate  # words between spaces
    mer: ErrorRate  # mixed: Han characters and kana one by one, words in other scripts
    missing: list[str]  # references with no hypothesis, scored as deletions
    extra: list[str]  # hypotheses with no reference, not scored
    count_spaces: bool

    def to_dict(self) -> dict[str, Any]:
        rates = {name: asdict(rate) | {"ci95": list(rate.ci95)} for name, rate in self._rates().items()}
        return {"utterances": self.utterances, **rates, "missing": self.missing, "extra": self.extra}

    def __str__(self) -> str:
        row = "{:3} {:>8} {:>16} {:>9} {:>9} {:>8} {:>8} {:>8}".format
        lines = [row("", "rate", "95% interval", "errors", "total", "sub", "del", "ins")]
        for name, r in self._rates().items():
            interval = "{:.2%}-{:.2%}".format(*r.ci95) if self.utterances > 1 else "-"
            counts = r.errors, r.total, r.substitutions, r.deletions, r.insertions
            lines.append(row(name.upper(), f"{r.rate:.2%}", interval, *counts))
        lines.append(f"utterances: {self.utterances}" + "; CER counts spaces" * self.count_spaces)
        if self.missing:
            lines.append(f"missing hypotheses, counted as deletions: {_some(self.missing)}")
        if self.extra:
            lines.append(f"extra hypotheses with no reference, not scored: {_some(self.extra)}")
        return "\n".join(lines)

    def _rates(self) -> dict[str, ErrorRate]:
        return {"cer": self.cer, "wer": self.wer, "mer": self.mer}


def score(
    refs: Transcripts,
    hyps: Transcripts,
    config: ScoreConfig | None = None,
    normalizer: Normalizer | None = None,
) -> Report:
    """Score two strings, two sequences of strings paired by position, or two mappings from id to text."""
    config, normalizer = config or ScoreConfig(), normalizer or Normalizer()
    references, hypotheses = _by_id(refs, hyps)
    cer, wer, mer = (Counter[Counts]() for _ in range(3))
    for name, text in references.items():
        ref, hyp = normalizer(text), normalizer(hypotheses.get(name, ""))
        cer[count_errors(_characters(ref, config), _characters(hyp, config))] += 1
        wer[words := count_errors(ref.split(), hyp.split())] += 1
        plain = ref.isascii() and hyp.isascii()
        mer[words if plain else count_errors(_MIXED_UNIT.findall(ref), _MIXED_UNIT.findall(hyp))] += 1
    if not any(length for length, *_ in wer):
        raise UserError("every reference is empty, so there is no error rate; give each its id and its text")
    return Report(
        len(references),
        ErrorRate.from_tally(cer),
        ErrorRate.from_tally(wer),
        ErrorRate.from_tally(mer),
        missing=[name for name in references if name not in hypotheses],
        extra=[name for name in hypotheses if name not in references],
        count_spaces=config.count_spaces,
    )


def _characters(text: str, config: ScoreConfig) -> Sequence[str]:
    if "<" in text or "[" in text:  # find tags while the spaces are there: "< a >" is none
        return [char for char in characters(text) if config.count_spaces or char != " "]
    return text if config.count_spaces else text.replace(" ", "")


def _by_id(refs: Any, hyps: Any) -> tuple[Mapping[Any, str], Mapping[Any, str]]:
    if isinstance(refs, str) and isinstance(hyps, str):
        refs, hyps = [refs], [hyps]
    if not (isinstance(refs, Mapping) and isinstance(hyps, Mapping)):
        if any(isinstance(x, str | Mapping | set) or not hasattr(x, "__iter__") for x in (refs, hyps)):
            raise UserError("give references and hypotheses alike: two strings, two lists or two dicts by id")
        refs, hyps = dict(enumerate(refs)), dict(enumerate(hyps))
        if len(refs) != len(hyps):
            raise UserError(f"{len(refs)} references but {len(hyps)} hypotheses; pair them by id in dicts")
    for side, texts in (("reference", refs), ("hypothesis", hyps)):
        if not texts:
            raise UserError(f"there is no {side} to score; give at least one")
        for name, text in texts.items():
            if not isinstance(text, str):
                raise UserError(f"{side} {name} is of type {type(text).__name__}; give its text as a string")
    if refs.keys().isdisjoint(hyps):
        examples = f"{next(iter(refs))!r:.60} and {next(iter(hyps))!r:.60}"
        raise UserError(f"references and hypotheses have no id in common ({examples}); use the same ids")
    return refs, hyps


def _some(ids: list[str]) -> str:
    return f"{len(ids)} ({', '.join(map(str, ids[:5]))}{', ...' if len(ids) > 5 else ''})"
