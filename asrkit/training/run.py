"""One whole run: data, tokenizer, training, LM, test CER."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from asrkit.config.compose import compose, to_yaml
from asrkit.config.overrides import default_name
from asrkit.config.schema import OWN_LM, Config
from asrkit.data.audio import audio_files
from asrkit.decode.recognizer import build_fusion
from asrkit.decode.settings import check_tunable, methods
from asrkit.errors import UserError
from asrkit.files import model_dir, read_text, write_json, write_lines, write_text
from asrkit.lm.estimate import prune_thresholds
from asrkit.losses.registry import build_terms, heads
from asrkit.model.device import choose_device, keep_freed_memory
from asrkit.model.folder import save_model
from asrkit.training.closing import build_lm, close
from asrkit.training.corpora import load_corpora
from asrkit.training.diagnostics import summarise
from asrkit.training.loop import Trainer
from asrkit.training.monitor import say
from asrkit.training.prepare import Job, prepare
from asrkit.training.run_folder import RunFolder


@dataclass(frozen=True)
class Run:
    run_dir: Path
    results: dict[str, Any] = field(repr=False)  # as in results.json
    summary: str = field(repr=False)

    def __fspath__(self) -> str:  # So that `asrkit.load(run)` works.
        return str(self.run_dir)

    def __str__(self) -> str:
        return f"{self.summary}\nModel: {self.run_dir / 'model'}"


def _digest(key: str, given: str) -> str:
    """Of a file's content, or of the names and sizes in a folder."""
    if not (path := Path(given).expanduser()).exists():
        raise UserError(f"{key}={given}: not found; check the path")
    if path.is_dir():
        return sha256(
            repr([(one.name, one.stat().st_size) for one in audio_files(path)]).encode()
        ).hexdigest()[:12]
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()[:12]


def check(arguments: Sequence[str]) -> tuple[Config, RunFolder]:
    """The config and its run folder, refusing all that can be refused without reading a corpus."""
    config = compose(arguments)
    terms = build_terms(config.objective)
    methods(heads(terms), config.decode.method)
    check_tunable(config.decode)
    prune_thresholds(config.lm.order, config.lm.prune)
    choose_device(config.device)
    inputs: dict[str, Sequence[str | None]] = {
        "init": [config.init and str(model_dir(config.init) / "model.safetensors")],
        "lm.text": config.lm.text,
        "decode.lm": [None if config.decode.lm == OWN_LM else config.decode.lm],
        "augment.noise": [config.augment.noise],
        "augment.reverb": [config.augment.reverb],
    }
    files = {key: [_digest(key, path) for path in paths if path] for key, paths in inputs.items()}
    files |= {term.key: [term.digest] for term in terms.values() if term.digest}
    folder = Path(config.run_dir).expanduser() if config.run_dir else Path("runs", default_name(arguments))
    return config, RunFolder(folder, config, files)


def _check_closing(job: Job) -> None:
    """Read now what only the end of the run uses, so that a bad file cannot waste the training."""
    if job.config.decode.lm not in (None, OWN_LM):
        build_fusion(job.tokenizer, Path(str(job.config.decode.lm)).expanduser(), None)
    for split, dataset in (("dev", job.corpora.dev), ("test", job.corpora.test)):
        if dataset and job.network.spec.heads and not any(job.tokenizer.encode(one.text) for one in dataset):
            raise UserError(
                f"the {split} set has no text to score against; give data.{split} with transcripts"
            )


def train(arguments: Sequence[str]) -> Run:
    config, folder = check(arguments)
    corpora = load_corpora(config.data, config.seed)
    results, summary = folder.results, folder.path / "results.txt"
    job = None if results.exists() else prepare(config, corpora)
    if job:
        _check_closing(job)
    with folder.claim(corpora.fingerprint()):
        if job:
            _train(job, folder, results, summary)
        else:
            say(f"{folder.path} is already trained.")
    return Run(folder.path, json.loads(read_text(results)), read_text(summary).rstrip())


def _train(job: Job, folder: RunFolder, results: Path, summary: Path) -> None:
    say(f"Run folder: {folder.path}\n{job}")
    write_text(folder.path / "config.yaml", to_yaml(replace(job.config, run_dir=None)))
    if job.corpora.held_out:
        write_lines(folder.path / "held_out.jsonl", (utterance.record() for utterance in job.corpora.dev))
    if job.skipped:
        write_lines(folder.path / "skipped.jsonl", job.skipped)
    build_lm(job, folder)  # Now, so that a bad text file cannot waste the training.
    keep_freed_memory()
    trainer = Trainer(job, folder)
    state = trainer.run()
    say(f"Keeping the averaged weights of update {state.best_step} of {state.step}.")
    save_model(folder.model, trainer.average, job.tokenizer)
    values, text = close(job, trainer.average, folder)
    if state.diagnostics:
        text = f"{summarise(state.diagnostics)}\n\n{text}"
    elif len(job.stepper.combiner.terms) > 1 and state.step < job.config.train.diagnose_every:
        say("The run was too short for gradient diagnostics; lower train.diagnose_every to see them.")
    write_text(summary, text + "\n")
    training = {
        "steps": state.step,
        "best_step": state.best_step,
        "epochs": state.epochs,
        "seconds": state.seconds,
    }
    write_json(results, values | {"training": training})  # Last: it marks the run as finished.
