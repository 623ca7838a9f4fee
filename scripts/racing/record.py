"""Each side's dev error against time, as a run's folder holds it."""

from pathlib import Path

from asrkit.data.manifest import read_records
from asrkit.errors import UserError

OURS, THEIRS = "metrics.jsonl", "espnet.jsonl"
ERROR = "dev/cer/ctc"


def curve(path: Path) -> list[tuple[float, float]]:
    """Minutes and CER in percent. asrkit logs the time in the entry before each validation."""
    points, seconds = [], None
    for _, entry in read_records(path):
        seconds = entry.get("seconds", seconds)
        if ERROR in entry and seconds is not None:
            points.append((seconds / 60, 100 * entry[ERROR]))
    if not points:
        raise UserError(f"{path}: no {ERROR} with its seconds; train the run again, with a CTC head")
    return points
