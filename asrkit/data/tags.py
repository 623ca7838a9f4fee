"""Manifest fields read as classes."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np

from asrkit.data.manifest import Utterance
from asrkit.errors import UserError

# A recipe's `no` arrives as False.
YAML_BOOLEANS = {True: ("true", "yes", "on"), False: ("false", "no", "off")}


def class_name(value: Any) -> str:
    """`1`, `1.0` and `"1"` are one class, and so are `true` and `"true"`."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def read_tag(utterance: Utterance, field: str) -> dict[str, float] | None:
    """Class -> target, from one class, a list of classes or class probabilities. None if there is no tag."""
    value = utterance.field(field)
    if isinstance(value, dict):
        if all(type(share) in (int, float) and 0 <= share <= 1 for share in value.values()):
            return {class_name(name): share for name, share in value.items()} or None
    elif isinstance(value, list):
        if all(isinstance(name, str | int) for name in value):
            return {class_name(name): 1.0 for name in value if class_name(name)}
    elif value is None or class_name(value) == "":
        return None
    elif not isinstance(value, float) or value.is_integer():
        return {class_name(value): 1.0}
    raise UserError(
        f'{utterance.origin}: "{field}" is {str(value)[:40]}; write a class ("a"), '
        'a list of classes (["a", "b"]) or probabilities ({"a": 0.8, "b": 0.2})'
    )


def missing_field(who: str, field: str, utterances: Iterable[Utterance]) -> UserError:
    known = {name for u in utterances for name in (*u.tags, *(["speaker"] if u.speaker else []))}
    close = get_close_matches(field, known, 1)
    hint = f"did you mean {close[0]}?" if close else f"the fields are: {', '.join(sorted(known)) or 'none'}"
    return UserError(f"{who}: no training utterance has the field {field}; {hint}")


@dataclass(frozen=True)
class TagColumn:
    """One field over a corpus, as a sparse matrix of targets."""

    field: str
    classes: list[str]  # sorted
    tagged: np.ndarray  # [utterances], bool
    rows: np.ndarray
    columns: np.ndarray
    targets: np.ndarray

    @classmethod
    def read(cls, who: str, field: str, utterances: Iterable[Utterance]) -> "TagColumn":
        seen: dict[str, int] = {}
        spellings: dict[str, str] = {}
        tagged, rows, columns, targets = array("b"), array("i"), array("i"), array("d")
        for row, utterance in enumerate(utterances):
            tag = read_tag(utterance, field)
            tagged.append(tag is not None)
            for name, target in (tag or {}).items():
                if name not in seen and (twin := spellings.setdefault(name.casefold(), name)) != name:
                    raise UserError(
                        f'{utterance.origin}: "{field}" is {name} here but {twin} above; spell it one way'
                    )
                rows.append(row)
                columns.append(seen.setdefault(name, len(seen)))
                targets.append(target)
        if not seen:
            raise missing_field(who, field, utterances)
        classes = sorted(seen)
        rank = np.argsort([seen[name] for name in classes]).astype(np.int32)
        return cls(
            field, classes, np.array(tagged, bool), np.asarray(rows), rank[columns], np.asarray(targets)
        )

    @property
    def soft(self) -> bool:
        return bool(((self.targets > 0) & (self.targets < 1)).any())

    def shares(self, weights: np.ndarray) -> np.ndarray:
        """Each class's share among tagged utterances, when utterance i counts weights[i] times."""
        totals = np.bincount(self.columns, self.targets * weights[self.rows], len(self.classes))
        return totals / max(weights[self.tagged].sum(), 1e-300)

    def labels(self) -> np.ndarray:
        """Each utterance's likeliest class; `len(classes)` where it has none."""
        labels, order = np.full(len(self.tagged), len(self.classes)), self.targets.argsort(kind="stable")
        labels[self.rows[order]] = self.columns[order]
        return labels

    def index(self, who: str, name: Any) -> int:
        for spelling in YAML_BOOLEANS[name] if isinstance(name, bool) else [class_name(name).casefold()]:
            if spelling in self._folded:
                return self._folded[spelling]
        known = ", ".join(self.classes[:20])
        raise UserError(f"{who}: {self.field} has no class {class_name(name)}; its classes are {known}")

    @cached_property
    def _folded(self) -> dict[str, int]:
        return {name.casefold(): index for index, name in enumerate(self.classes)}

    @cached_property
    def several(self) -> np.ndarray:
        """The tagged utterances whose targets are neither one class nor a distribution."""
        return np.flatnonzero(
            self.tagged & (np.abs(np.bincount(self.rows, self.targets, len(self.tagged)) - 1) > 0.02)
        )

    def per_class(self, who: str, values: dict[Any, Any], default: float = 1.0) -> np.ndarray:
        """A setting that maps classes to numbers, as an array."""
        result = np.full(len(self.classes), default)
        for name, value in values.items():
            result[self.index(who, name)] = value
        return result
