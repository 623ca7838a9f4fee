"""Whether one system is really better than another on the same references."""

from dataclasses import asdict, dataclass
from typing import Any

from asrkit.errors import UserError
from asrkit.scoring.breakdown import RATES
from asrkit.scoring.report import Report
from asrkit.scoring.resampling import interval, p_value

LEVEL = 0.05


@dataclass(frozen=True)
class Difference:
    """The first system's rate minus the second's, so below 0 the first is better."""

    rate: float
    ci95: tuple[float, float]
    p_value: float

    @property
    def significant(self) -> bool:
        return self.p_value < LEVEL


@dataclass(frozen=True)
class Comparison:
    first: Report
    second: Report
    cer: Difference
    wer: Difference
    mer: Difference

    def to_dict(self) -> dict[str, Any]:
        differences = {
            name: asdict(one) | {"ci95": list(one.ci95), "significant": one.significant}
            for name, one in self._differences().items()
        }
        return self.first.to_dict() | {"against": self.second.to_dict(), "difference": differences}

    def __str__(self) -> str:
        row = "{:3} {:>8} {:>20} {:>8}  {}".format
        lines = [f"First system\n{self.first}\n", f"Second system\n{self.second}\n"]
        lines.append(f"First minus second, paired by {self.first.rows.resampled}")
        lines.append(row("", "change", "95% interval", "p", "").rstrip())
        for name, one in self._differences().items():
            better = f"the {'first' if one.rate < 0 else 'second'} is better"
            verdict = better if one.significant else "not significant"
            ends = "{:+.2%} to {:+.2%}".format(*one.ci95) if self.first.utterances > 1 else "-"
            lines.append(row(name.upper(), f"{one.rate:+.2%}", ends, f"{one.p_value:.4f}", verdict))
        return "\n".join(lines)

    def _differences(self) -> dict[str, Difference]:
        return {"cer": self.cer, "wer": self.wer, "mer": self.mer}


def compare(first: Report, second: Report) -> Comparison:
    """A paired test of two reports on the same references. The speakers are the first's."""
    one, other = first.rows, second.rows
    if (one.ids, one.refs, first.count_spaces) != (other.ids, other.refs, second.count_spaces):
        raise UserError("the reports differ in their references or settings; score both systems in one way")

    def difference(rate: str) -> Difference:
        rows = one.errors(rate) - other.errors(rate) * [0, 1]
        total, errors = rows.sum(0).tolist()
        return Difference(errors / total, interval(rows, one.clusters), p_value(rows, one.clusters))

    return Comparison(first, second, *map(difference, RATES))
