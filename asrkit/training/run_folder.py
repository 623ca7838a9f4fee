"""A run's folder: its name, its checkpoint, and the guarantee that no run overwrites another."""

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from asrkit.config.schema import Config
from asrkit.errors import UserError
from asrkit.files import read_text, replacing, write_json
from asrkit.model.folder import FORMAT, check_format

OUTPUTS = (
    "model",
    "tensorboard",
    "config.yaml",
    "checkpoint.pt",
    "metrics.jsonl",
    "skipped.jsonl",
    "held_out.jsonl",
    "results.*",
    "*.hyp.jsonl",
)


def _differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield f"{key} was {old}, not {new}"


class RunFolder:
    def __init__(self, path: Path, config: Config, files: dict[str, list[str]]):
        """`files` holds a digest of each file, other than the corpora, that a key names."""
        self.path, self.model = path, path / "model"
        self.results = path / "results.json"
        self._identity, self._checkpoint = path / "run.json", path / "checkpoint.pt"
        # A run may go on elsewhere, on other hardware, cut into other micro-batches.
        settings = replace(config, run_dir=None, device=None, train=replace(config.train, accumulate=1))
        self._settings = json.loads(
            json.dumps(asdict(settings) | {f"{key} (content)": one for key, one in files.items()})
        )
        self._check(None)

    def _check(self, data: str | None) -> None:
        remedy = "give another run_dir, or delete that one"
        if not self._identity.is_file():
            if self.path.is_file() or any(any(self.path.glob(pattern)) for pattern in OUTPUTS):
                raise UserError(
                    f"{self.path}: is not a run folder, and a run would overwrite its files; change run_dir"
                )
            return
        if {one.name for one in self.path.iterdir()}.isdisjoint(
            ("metrics.jsonl", "checkpoint.pt", "results.json")
        ):
            return  # That run never began, so nothing can be lost.
        try:
            stored = json.loads(read_text(self._identity))
            old_settings, old_data = stored["config"], stored["data"]
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{self._identity}: damaged; {remedy}") from None
        for difference in _differences(old_settings, self._settings):
            # Only the end of a run uses the `lm` and `decode` settings.
            if self.results.exists() or not difference.startswith(("lm.", "decode.")):
                raise UserError(f"{self.path}: holds another run ({difference}); {remedy}")
        if data not in (None, old_data):
            raise UserError(
                f"{self.path}: holds a run on other data (the files have changed since); {remedy}"
            )

    @contextmanager
    def claim(self, data: str) -> Iterator[None]:
        """Start the run, or rejoin it if the settings and the `data` fingerprint are the same."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise UserError(f"{self.path}: another process is training here; give another run_dir") from None
        with lock:
            self._check(data)
            write_json(self._identity, {"config": self._settings, "data": data})
            yield

    def save(self, state: dict[str, Any]) -> None:
        with replacing(self._checkpoint) as path:
            torch.save({"format": FORMAT, **state}, path)

    def load(self) -> dict[str, Any] | None:
        if not self._checkpoint.exists():
            return None
        try:
            state = torch.load(self._checkpoint, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
            raise UserError(f"{self._checkpoint}: damaged; delete it to train again from the start") from None
        check_format(self._checkpoint, state.get("format"))
        return state
