"""Train end-to-end speech recognisers. Importing this package is quick: torch loads when first needed."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from asrkit.errors import UserError

if TYPE_CHECKING:
    from asrkit.decode.recognizer import Recognizer
    from asrkit.decode.tune import Tuning
    from asrkit.scoring import Report
    from asrkit.training.run import Run

__all__ = ["UserError", "load", "score", "train", "tune"]

Overrides = str | Sequence[str] | Mapping[str, object]  # "key=value" strings, or a mapping with the same keys
Transcripts = str | Sequence[str] | Mapping[str, str]


def train(overrides: Overrides = ()) -> "Run":
    """Train, tune and test, as `asrkit train` does."""
    from asrkit.config.overrides import as_arguments
    from asrkit.training import run

    return run.train(as_arguments(overrides))


def load(model: str | os.PathLike[str], overrides: Overrides = ()) -> "Recognizer":
    """Open a model folder or a run folder. It decodes with its tuned settings unless they are overridden."""
    from asrkit.config.overrides import as_arguments
    from asrkit.decode.settings import open_settings

    folder, config = open_settings(model, as_arguments(overrides))
    from asrkit.decode.recognizer import Recognizer

    return Recognizer(folder, config)


def tune(model: str | os.PathLike[str], data: str | os.PathLike[str], overrides: Overrides = ()) -> "Tuning":
    """Tune the decoding on a dev set and store the result with the model, as `asrkit tune` does."""
    from asrkit.config.overrides import as_arguments
    from asrkit.decode.settings import open_settings

    folder, config = open_settings(model, as_arguments(overrides))
    from asrkit.decode.tune import tune_on

    return tune_on(folder, data, config)


def score(refs: Transcripts, hyps: Transcripts, overrides: Overrides = ()) -> "Report":
    """Error rates of two lists of texts, two mappings from id to text, or two single texts."""
    from asrkit import scoring
    from asrkit.config.overrides import as_arguments, parse
    from asrkit.config.schema import ScoringConfig

    config = parse(ScoringConfig, as_arguments(overrides))
    return scoring.score(refs, hyps, config.score, config.text)
