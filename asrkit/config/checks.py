"""Range and choice checks for settings."""

import math
from collections.abc import Collection

from asrkit.errors import UserError

TINY = 1e-12  # The lower bound of a setting that must be positive.


def check_range(section: str, settings: object, names: str, low: float, high: float = 1e15) -> None:
    """Refuse any of the space-separated settings that is set and outside [low, high], NaN included."""
    for name in names.split():
        value = getattr(settings, name)
        if value is not None and not low <= value <= high:
            floor = "above 0" if low == TINY else f"at least {low:g}"
            ceiling = f" and at most {high:g}" if high < 1e15 else ""
            raise UserError(f"{section}.{name}={value}: must be a number {floor}{ceiling}".lstrip("."))


def check_choice(key: str, value: object, choices: Collection[object]) -> None:
    if value is not None and value not in choices:
        raise UserError(f"{key}={value}: choose one of {', '.join(map(str, choices))}")


def check_weights(key: str, weights: Collection[float]) -> None:
    if not all(0 <= weight < math.inf for weight in weights):
        raise UserError(f"{key}: weights must be finite and not negative")
