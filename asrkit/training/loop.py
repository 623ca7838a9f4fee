"""The training loop: updates, weight averaging, validation and checkpoints."""

import copy
import math
import time
from dataclasses import asdict, dataclass, field
from statistics import fmean

import torch

from asrkit.data.batch import Batch
from asrkit.data.plan import Update
from asrkit.errors import UserError
from asrkit.training.diagnostics import compare
from asrkit.training.monitor import Monitor, Window, say
from asrkit.training.prepare import Job
from asrkit.training.run_folder import RunFolder
from asrkit.training.step import StepResult
from asrkit.training.validation import validate

CHECKPOINT_SECONDS = 600
MAX_BAD_UPDATES = 25  # in a row; enough for fp16's loss scale to settle


@dataclass
class State:
    """Where a run stands. `step` alone gives the position in the data."""

    step: int = 0
    epochs: float = 0.0
    seconds: float = 0.0
    validation_seconds: float = 0.0  # of the last one: a budget in minutes keeps that much back
    validations: int = 0
    best_error: float = math.inf
    best_step: int = 0
    logged_bytes: int = 0
    finished: bool = False
    diagnostics: list[dict[str, float]] = field(default_factory=list)


class Trainer:
    def __init__(self, job: Job, folder: RunFolder):
        self.job, self.folder, self.config, self.stepper = job, folder, job.config.train, job.stepper
        self.average = copy.deepcopy(job.network).eval().requires_grad_(False)
        self.state, self.best = State(), self._snapshot()
        self._parts = {
            "network": job.network,
            "average": self.average,
            "objective": job.stepper.combiner,
            "optimizer": job.stepper.optimizer,
        }
        if saved := folder.load():
            self.state, self.best = State(**saved["state"]), saved["best"]
            for name, part in self._parts.items():
                part.load_state_dict(saved[name])  # type: ignore[attr-defined]
            say(f"Resuming after update {self.state.step}.")
        self._weights: tuple[list[torch.Tensor], list[torch.Tensor]] = (
            list(self.average.parameters()),
            list(job.network.parameters()),
        )
        self._window, self._bad_updates = Window(), 0
        self._audio = self._busy = 0.0

    def _snapshot(self) -> dict[str, torch.Tensor]:
        return {name: value.to("cpu", copy=True) for name, value in self.average.state_dict().items()}

    def _progress(self, step: int, epochs: float) -> float:
        if self.config.minutes:
            return self.state.seconds / max(60 * self.config.minutes - self.state.validation_seconds, 1e-9)
        return step / self.config.steps if self.config.steps else epochs / (self.config.epochs or 1)

    def run(self) -> State:
        """Train to the end of the budget. `self.average` then holds the best weights."""
        state = self.state
        if not state.finished:
            progress = self._progress(state.step, state.epochs)
            self.monitor = Monitor(self.folder.path, state.step, state.logged_bytes, progress)
            try:
                self._train()
            finally:
                self.monitor.close()
        self.average.load_state_dict(self.best)
        return state

    def _train(self) -> None:
        state, saved = self.state, self.state.seconds
        origin = time.monotonic() - state.seconds
        for update, batch in self.job.loader.prefetch(self.job.plan.updates(state.step)):
            rates = self._update(update, batch)
            self._busy += time.monotonic() - origin - state.seconds
            state.step, state.epochs = state.step + 1, update.epochs_after
            state.seconds = time.monotonic() - origin
            progress = self._progress(state.step, state.epochs)
            state.finished = progress >= 1
            if self._bad_updates == MAX_BAD_UPDATES or (state.finished and self._bad_updates == state.step):
                raise UserError(
                    f"the last {self._bad_updates} updates were not finite; see above, or lower optim.lr"
                )
            due = int(progress * self.config.validations + 1e-9) > state.validations or state.finished
            if due or state.step == 1 or state.step % self.config.log_every == 0:
                self._log(rates)
            self.monitor.show(state.step, state.epochs, progress)
            if due:
                self._validate()
                state.validations = int(progress * self.config.validations + 1e-9)
                state.validation_seconds = time.monotonic() - origin - state.seconds
            if due or state.seconds - saved > CHECKPOINT_SECONDS:
                saved = state.seconds = time.monotonic() - origin
                state.logged_bytes = self.monitor.file.tell()
                parts = {name: part.state_dict() for name, part in self._parts.items()}  # type: ignore[attr-defined]
                self.folder.save({"state": asdict(state), "best": self.best, **parts})
            if state.finished:
                return
            state.seconds = time.monotonic() - origin

    def _update(self, update: Update, batch: Batch) -> dict[str, float]:
        state, step = self.state, self.state.step + 1
        # Schedules are read in the middle of the update, so that the first and the last one count too.
        middle = (self._progress(state.step, state.epochs) + self._progress(step, update.epochs_after)) / 2
        rates = self.stepper.optimizer.schedule(middle)
        torch.manual_seed(self.job.config.seed * 1_000_003 + step)  # Dropout repeats after a resume.
        diagnose = bool(self.config.diagnose_every) and step % self.config.diagnose_every == 0
        result = self.stepper.backward(batch, middle, diagnose and len(self.stepper.combiner.terms) > 1)
        norm = self.stepper.optimizer.step()
        self._audio += sum(example.seconds for example in batch)
        if math.isfinite(norm):
            self._bad_updates = 0
            self._window.add(result, norm)
            if pulls := compare(result.encoder_gradients):
                state.diagnostics.append(pulls)
                self.monitor.log(step, pulls)
        else:
            self._skip(step, batch, result)
        with torch.no_grad():  # The average's memory is `train.average` of the updates so far.
            torch._foreach_lerp_(*self._weights, 1 / max(1.0, self.config.average * step))
        return rates

    def _skip(self, step: int, batch: Batch, result: StepResult) -> None:
        terms = [f"objective.{name}" for name, total in result.sums.items() if not total.isfinite()]
        culprit = " and ".join(terms) or "the gradient"
        names = " ".join(example.utterance.id for example in batch)
        say(f"Skipping update {step}, where {culprit} is not finite: {names}")
        self._bad_updates += 1

    def _log(self, rates: dict[str, float]) -> None:
        if self._window.norms:
            metrics = {"epoch": self.state.epochs, **self._window.metrics()}
            metrics |= {f"lr/{group}": rate for group, rate in rates.items()}
            metrics["audio_seconds_per_second"] = self._audio / self._busy
            self.monitor.log(self.state.step, metrics)
        self._window, self._audio, self._busy = Window(), 0.0, 0.0

    def _validate(self) -> None:
        """Decode the dev set with the averaged weights, and keep them if they are the best so far."""
        state = self.state
        cers, tags, samples = validate(self.average, self.job)
        error = fmean(cers.values() or [1 - accuracy for accuracy in tags.values()] or [0])
        if error <= state.best_error:
            state.best_error, state.best_step, self.best = error, state.step, self._snapshot()
        metrics = {f"dev/cer/{head}": cer for head, cer in cers.items()} | (
            {"dev/cer": error} if cers else {}
        )
        metrics |= {f"dev/balanced_accuracy/{name}": accuracy for name, accuracy in tags.items()}
        self.monitor.log(state.step, metrics, samples)
        parts = [f"{head} CER {cer:.2%}" for head, cer in cers.items()]
        parts += [f"{name} balanced accuracy {accuracy:.1%}" for name, accuracy in tags.items()]
        say(f"step {state.step}  dev: {', '.join(parts)}")
