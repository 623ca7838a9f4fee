"""Finding the model folder that a user names. Only a first conversion imports torch."""

import json
import os
import re
import sys
from hashlib import sha256
from pathlib import Path
from typing import Any

from asrkit.errors import UserError
from asrkit.extras import require
from asrkit.files import cache_dir, read_text

# Only these names reach the network, so a mistyped path never does.
HUB_NAME = re.compile(r"nvidia/parakeet-ctc-[\w.-]+")


def _config(folder: Path) -> dict[str, Any]:
    """Empty if it cannot be read: whoever opens the model says why."""
    try:
        return dict(json.loads(read_text(folder / "config.json")))
    except (UserError, ValueError, TypeError):
        return {}


def _on_hub(path: str | os.PathLike[str]) -> bool:
    return bool(HUB_NAME.fullmatch(os.fspath(path))) and not os.path.exists(path)


def _is_foreign(path: str | os.PathLike[str]) -> bool:
    """Whether it is a hub name, or a folder that `transformers` saved."""
    return _on_hub(path) or "model_type" in _config(Path(path).expanduser())


def is_published(path: str | os.PathLike[str]) -> bool:
    """Whether it is a published model, even a converted or fine-tuned one: those fold a BatchNorm."""
    given = Path(path).expanduser()
    shape = (_config(given) or _config(given / "model")).get("shape")
    return _is_foreign(path) or (isinstance(shape, dict) and shape.get("conv_norm") == "none")


def model_dir(path: str | os.PathLike[str]) -> Path:
    """The folder itself, the one inside a run folder, or the converted copy of a published model."""
    if _is_foreign(path):
        return _converted(os.fspath(path))
    given = Path(path).expanduser()
    for folder in (given, given / "model"):
        if (folder / "model.safetensors").is_file():
            return folder
    raise UserError(f"{given}: no model.safetensors here or in model/; give a model folder or a run folder")


def _download(name: str) -> Path:
    hub = require("huggingface_hub", "hub", f"downloading {name}")
    try:
        return Path(hub.snapshot_download(name, allow_patterns=["*.json", "model*.safetensors"]))
    except Exception as error:  # Its own kinds, and those of whichever HTTP library it stands on.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{name}: download failed ({cause}); check the name, or give a local folder"
        ) from None


def _converted(name: str) -> Path:
    """Made once for each hub name, or for each state of a local folder's files."""
    from asrkit.data.formats.archives import once

    local = None if _on_hub(name) else Path(name).expanduser().resolve()
    if local is None:
        folder = cache_dir("models") / name.replace("/", "--")
    elif (kind := _config(local)["model_type"]) != "parakeet_ctc":
        raise UserError(f"{name}: a {kind} model; of published models, only Parakeet CTC is read")
    else:
        files = sorted([*local.glob("*.json"), *local.glob("*.safetensors")])
        stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        folder = cache_dir("models") / sha256(repr(stamps).encode()).hexdigest()[:16]

    def fill(scratch: Path) -> Path:
        from asrkit.model.parakeet import convert

        convert(local or _download(name), scratch)
        print(f"Converted {name} into {folder}", file=sys.stderr)
        return scratch

    return folder if folder.exists() else once(folder, fill)  # A cache that is read-only takes no lock.
