"""Progress on the terminal, and metrics in TensorBoard and `metrics.jsonl`."""

import json
import math
import sys
import textwrap
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from asrkit.training.step import StepResult

PLAIN_EVERY = 15  # seconds between progress lines when not on a terminal


def say(text: str) -> None:
    tqdm.write(text, sys.stderr)


class Window:
    """The updates since the last log entry. A term's value is its total sum over its total count."""

    def __init__(self) -> None:
        self.sums: dict[str, Any] = defaultdict(float)
        self.counts: dict[str, float] = defaultdict(float)
        self.weights: dict[str, float] = {}
        self.norms: list[float] = []

    def add(self, result: StepResult, norm: float) -> None:
        for name, total in result.sums.items():
            self.sums[name] += total.double()
            self.counts[name] += result.counts[name]
        self.weights = result.weights
        self.norms.append(norm)

    def metrics(self) -> dict[str, float]:
        means = {name: float(total) / self.counts[name] for name, total in self.sums.items()}
        return {
            "loss": sum(self.weights[name] * mean for name, mean in means.items()),
            **{f"loss/{name}": mean for name, mean in means.items()},
            **{f"weight/{name}": weight for name, weight in self.weights.items()},
            "grad_norm": sum(self.norms) / len(self.norms),
        }


class Monitor:
    def __init__(self, folder: Path, step: int, logged_bytes: int, progress: float):
        """Entries after the checkpoint that a run resumes from are dropped, since they will be made again."""
        self.file = open(folder / "metrics.jsonl", "ab")  # noqa: SIM115 (see `close`)
        self.file.seek(self.file.truncate(min(logged_bytes, self.file.tell())))
        self.board = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1 if step else None)
        layout = "{percentage:3.0f}%|{bar}| {desc}"
        self.bar = tqdm(total=1.0, initial=progress, bar_format=layout, disable=None, dynamic_ncols=True)
        self.began, self.first_progress, self.shown = time.monotonic(), progress, -math.inf
        self.latest: dict[str, float] = {}

    def log(self, step: int, metrics: dict[str, float], samples: list[dict[str, str]] | None = None) -> None:
        self.latest = metrics if "loss" in metrics else self.latest
        for name, value in metrics.items():
            self.board.add_scalar(name, value, step)
        entry: dict[str, Any] = {"step": step, **metrics}
        if samples:
            entry["samples"] = samples
            text = "\n".join(f"{key}: {value}" for sample in samples for key, value in sample.items())
            self.board.add_text("samples", textwrap.indent(text, "    "), step)  # As code, not as Markdown.
        self.file.write(json.dumps(entry, ensure_ascii=False).encode() + b"\n")
        self.file.flush()

    def show(self, step: int, epochs: float, progress: float) -> None:
        """The position, with the loss and the speed of the last log entry."""
        now, progress = time.monotonic(), min(progress, 1.0)
        if not self.latest or (
            now - self.shown < (PLAIN_EVERY if self.bar.disable else 0.2) and progress < 1
        ):
            return
        left = (now - self.began) * (1 - progress) / max(progress - self.first_progress, 1e-9)
        text = (
            f"step {step}  epoch {epochs:.1f}  loss {self.latest['loss']:.3f}  "
            f"{self.latest['audio_seconds_per_second']:.0f} audio s/s  {tqdm.format_interval(left)} left"
        )
        self.shown, self.bar.n = now, progress
        if self.bar.disable:
            say(f"{progress:4.0%}  {text}")
        else:
            self.bar.set_description_str(text)

    def close(self) -> None:
        self.bar.close()
        self.board.close()
        self.file.close()
