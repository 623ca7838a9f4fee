"""One whole run: data, tokenizer, training, LM, test CER."""

import errno
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from asrkit import ranks
from asrkit.config.compose import compose, to_yaml
from asrkit.config.schema import Config
from asrkit.decode.settings import check_tunable, methods
from asrkit.errors import UserError
from asrkit.files import read_text, write_json, write_lines, write_text
from asrkit.lm.estimate import prune_thresholds
from asrkit.losses.registry import build_terms, heads
from asrkit.model.device import choose_device, keep_freed_memory
from asrkit.model.folder import save_model
from asrkit.ranks.launch import launched, local_ranks
from asrkit.training.checkpoints import sync
from asrkit.training.closing import build_lm, check_closing, close
from asrkit.training.corpora import load_corpora
from asrkit.training.diagnostics import summarise
from asrkit.training.identity import BY_CONTENT, HARMLESS, default_folder, describe, flat
from asrkit.training.loop import Trainer
from asrkit.training.monitor import say
from asrkit.training.prepare import Job, Unusable, prepare
from asrkit.training.run_folder import RunFolder
from asrkit.training.step import out_of_memory

SHARING_SECONDS = 60  # for a new file to show on another machine; NFS may cache a folder's listing this long


@dataclass(frozen=True)
class Run:
    run_dir: Path
    results: dict[str, Any] = field(repr=False)  # as in results.json
    summary: str = field(repr=False)

    def __fspath__(self) -> str:  # So that `asrkit.load(run)` works.
        return str(self.run_dir)

    def __str__(self) -> str:
        return f"{self.summary}\nModel: {self.run_dir / 'model'}"


def check(arguments: Sequence[str]) -> tuple[Config, RunFolder]:
    """The config and its run folder, refusing all that can be refused without reading a corpus."""
    config = compose(arguments)
    terms = build_terms(config.objective)
    methods(heads(terms), config.decode.method)
    check_tunable(config.decode)
    prune_thresholds(config.lm.order, config.lm.prune)
    local_ranks(config.train.ranks, choose_device(config.device))
    path = Path(config.run_dir).expanduser() if config.run_dir else default_folder(arguments)
    folder = RunFolder(path, describe(config, {one.key: one.digest for one in terms.values() if one.digest}))
    return folder.stored.settle(config) if folder.stored else config, folder


def train(arguments: Sequence[str]) -> Run:
    config, folder = check(arguments)
    size = 1 if folder.finished else local_ranks(config.train.ranks, choose_device(config.device))
    with launched(size, ["train", *arguments]), ranks.joined(), _exhaustion(folder), ExitStack() as held:
        job, data = _prepare(config, folder)
        if ranks.first(lambda: held.enter_context(folder.claim(data)) or folder.finished) or not job:
            say(f"{folder.path} is already trained.")
        else:
            ranks.first(lambda: _begin(job, folder, data))
            _check_shared(folder.identity)
            keep_freed_memory()
            _finish(Trainer(job, folder))
        return ranks.first(
            lambda: Run(
                folder.path, json.loads(read_text(folder.results)), read_text(folder.summary).rstrip()
            )
        )


@contextmanager
def _exhaustion(folder: RunFolder) -> Iterator[None]:
    """Short messages for a full disk, and for memory that no finer cut of an update can save."""
    try:
        yield
    except (OSError, RuntimeError, MemoryError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise UserError(
                f"{error.filename or folder.path}: {error.strerror}; "
                "any earlier checkpoint is whole, so free some space and the same command resumes"
            ) from None
        if out_of_memory(error):
            raise UserError(
                "out of memory outside an update; lower decode.batch_seconds, or choose a smaller model"
            ) from None
        raise


def _prepare(config: Config, folder: RunFolder) -> tuple[Job | None, str]:
    """The job, unless the run is finished, and the data's fingerprint. Each rank makes its own."""
    finished, leads, job = ranks.first(lambda: folder.finished), ranks.rank() == 0, None
    with ranks.apart():
        corpora = load_corpora(config.data, config.seed, folder.path)
        data = corpora.fingerprint()
        try:
            job = None if finished else prepare(config, corpora)
        except Unusable as error:
            if not leads or folder.stored:
                raise
            with folder.claim(data):
                folder.begin(config, data)
                write_lines(folder.path / "skipped.jsonl", error.skipped)
            raise UserError(f"{error}; {folder.path / 'skipped.jsonl'} names each") from None
        if job:
            check_closing(job)
    if job:
        _check_alike(job, data)
    return job, data


def _check_alike(job: Job, data: str) -> None:
    """Ranks that disagreed about the plan would train on nonsense, or wait for each other."""
    own = flat(asdict(job.config)) | {"the data": data}
    for key in HARMLESS + BY_CONTENT:
        if key not in ("train.diagnose_every", "train.checkpoint_minutes", "data.max_unusable"):
            del own[key]
    for rank, other in enumerate(ranks.gather(own)):
        if keys := [key for key in own if own[key] != other.get(key)]:
            raise UserError(
                f"rank {rank} differs in {', '.join(keys)}; "
                "give every node the same command, files and run_dir"
            )


def _check_shared(identity: Path) -> None:
    """The test needs the LM on every node, and a restart may make any node the first."""
    expected = ranks.first(lambda: read_text(identity))
    with ranks.apart():
        for _ in range(SHARING_SECONDS):
            with suppress(UserError):
                if read_text(identity) == expected:
                    return
            time.sleep(1)
        raise UserError(
            f"{identity.parent}: not the same folder on every node; put run_dir on shared storage"
        )


def _begin(job: Job, folder: RunFolder, data: str) -> None:
    say(f"Run folder: {folder.path}\n{job}")
    folder.begin(job.config, data)
    job.corpora.pin(folder.path)
    write_text(folder.path / "config.yaml", to_yaml(replace(job.config, run_dir=None)))
    if job.corpora.held_out:
        write_lines(folder.path / "held_out.jsonl", (utterance.record() for utterance in job.corpora.dev))
    if job.skipped:
        write_lines(folder.path / "skipped.jsonl", job.skipped)
    build_lm(job, folder)  # Now, so that a bad text file cannot waste the training.


def _finish(trainer: Trainer) -> None:
    job, folder, network = trainer.job, trainer.folder, trainer.weights.average
    if ranks.size() > 1:
        say(f"Training on {ranks.size()} ranks.")
    state = trainer.run()
    say(f"Keeping the averaged weights of update {state.best_step} of {state.step}.")
    ranks.first(lambda: save_model(folder.model, network, job.tokenizer))
    values, text = close(job, network, folder)
    if state.diagnostics:
        text = f"{summarise(state.diagnostics)}\n\n{text}"
    elif len(job.stepper.combiner.terms) > 1 and state.step < job.config.train.diagnose_every:
        say("The run was too short for gradient diagnostics; lower train.diagnose_every to see them.")
    training = {"steps": state.step, "best_step": state.best_step, "epochs": state.epochs}
    training |= {"seconds": state.seconds, "extensions": folder.extensions}

    def write() -> None:
        if state.lost:
            write_lines(folder.path / "skipped.jsonl", [*job.skipped, *state.lost.values()])
        write_text(folder.summary, text + "\n")
        sync(*folder.model.iterdir(), folder.model, folder.summary)
        write_json(folder.results, values | {"training": training})  # Last: it marks the run as finished.
        sync(folder.results, folder.path)
        trainer.checkpoints.previous.unlink(missing_ok=True)

    ranks.first(write)
