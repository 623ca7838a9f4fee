"""The rows of the table: who does what, on how much audio."""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path

from benchmark import trainers
from benchmark.corpora import duration, repeated
from benchmark.job import Job, Result, submit
from benchmark.process import Failed
from benchmark.table import Comparison

BOTH = ("FunASR", "ESPnet")
HYBRID = ("objective=hybrid", "optim=adamw", "model.subsampling=4")
PARAFORMER = ("objective=paraformer", "optim=adamw", "model.subsampling=4")
STEM, EIGHT = "asrkit with the peers' stem", "asrkit at 8x subsampling (an architectural gain)"


@dataclass(frozen=True)
class Sizes:
    """Seconds of audio, and numbers of timed updates and passes."""

    sample: float = 3600  # of the first corpus; a sample is also the epoch
    other_samples: float = 600
    update: float = 36
    updates: int = 3
    large_update: float = 490  # what asrkit chooses for AISHELL-1's 150 hours
    large_peer_batch: float = 72
    epoch_batch: float = 60
    files: float = 90
    file_batches: tuple[float, ...] = (15, 40, 90)
    passes: int = 3
    gpu_update: float = 600
    gpu_updates: int = 20
    gpu_peer_batches: tuple[float, ...] = (300, 600, 1200, 2400, 4800)
    gpu_run: int = 300
    gpu_files: float = 7200


QUICK = Sizes(
    sample=120,
    other_samples=120,
    updates=1,
    large_update=72,
    large_peer_batch=20,
    epoch_batch=30,
    files=20,
    file_batches=(10, 20),
    passes=1,
    gpu_update=10,
    gpu_updates=2,
    gpu_peer_batches=(5, 10),
    gpu_run=4,
    gpu_files=30,
)


@dataclass
class Bench:
    """The measurements on one corpus."""

    base: Job
    sizes: Sizes
    work: Path
    peers_python: Path | None
    failures: int = 0
    known: dict[Job, Result | None] = field(default_factory=dict)

    def attempt(self, measure: Callable[[], Result]) -> Result | None:
        try:
            return measure()
        except Failed as error:
            print(error, file=sys.stderr)
            self.failures += 1
            return None

    def ours(self, job: Job, *settings: str, **changes) -> Result | None:
        return self.attempt(partial(submit, replace(job, settings=settings, **changes), self.work))

    def peers(self, job: Job, names: tuple[str, ...] = BOTH) -> dict[str, Result | None]:
        jobs = {name: replace(job, system=name) for name in names if self.peers_python}
        for one in jobs.values():
            if one not in self.known:
                self.known[one] = self.attempt(partial(submit, one, self.work, self.peers_python))
        return {name: self.known[one] for name, one in jobs.items()}

    @property
    def mandarin(self) -> bool:
        return "Mandarin" in self.base.corpus.name

    def steps(self, repeats: int, *seconds: float, **changes) -> Job:
        return replace(self.base, task="step", batch_seconds=seconds, repeats=repeats, **changes)

    def files(self, method: str, seconds: float) -> Job:
        clips = tuple(repeated(self.base.clips, seconds))
        return replace(self.base, task="decode", method=method, clips=clips, repeats=self.sizes.passes)


def step(bench: Bench) -> Comparison:
    job = bench.steps(bench.sizes.updates, bench.sizes.update)
    peers, ours = bench.peers(job), {"asrkit": bench.ours(job, *HYBRID)}
    ours[STEM] = bench.ours(job, *HYBRID, peers_stem=True)
    ours[EIGHT] = bench.ours(job, *HYBRID, "model.subsampling=8")
    return Comparison(f"training step, CTC/attention, {bench.sizes.update:g} s", ours, peers)


def paraformer_step(bench: Bench) -> Comparison:
    job = bench.steps(bench.sizes.updates, bench.sizes.update, method="paraformer")
    peers, ours = bench.peers(job, ("FunASR",)), {"asrkit": bench.ours(job, *PARAFORMER)}
    if bench.mandarin:
        ours[STEM] = bench.ours(job, *PARAFORMER, peers_stem=True)
    return Comparison(f"training step, Paraformer, {bench.sizes.update:g} s", ours, peers)


def shipped(bench: Bench) -> Comparison | None:
    """The peers train their CTC/attention model, with two heads to asrkit's three."""
    if not bench.mandarin:
        return None
    sizes, repeats = bench.sizes, min(2, bench.sizes.updates)
    tried = [bench.peers(bench.steps(sizes.updates, sizes.update))]
    tried += [bench.peers(bench.steps(repeats, sizes.large_peer_batch))]
    peers = {
        name: max((one[name] for one in tried), key=lambda result: result.speed if result else float("inf"))
        for name in tried[0]
    }
    subsampling = f"model.subsampling={bench.base.corpus.subsampling}"
    ours = {"asrkit": bench.ours(bench.steps(repeats, sizes.large_update), subsampling)}
    return Comparison(f"`model=base` as shipped, {sizes.large_update:g} s updates", ours, peers)


def epoch(bench: Bench) -> Comparison:
    job, peers = replace(bench.base, settings=HYBRID, batch_seconds=(bench.sizes.epoch_batch,)), {}
    if bench.peers_python:
        peers["FunASR"] = bench.attempt(partial(trainers.funasr_epoch, job, bench.work, bench.peers_python))
    train = partial(trainers.asrkit_epoch, job, Path(tempfile.mkdtemp(dir=bench.work)))
    ours = {f"asrkit, {state} audio cache": bench.attempt(train) for state in ("cold", "warm")}
    return Comparison(
        f"an epoch of {duration(job.clips) / 60:.0f} min, small model, whole command", ours, peers
    )


def files_to_text(method: str, title: str, bench: Bench) -> Comparison:
    job, names = bench.files(method, bench.sizes.files), ("FunASR",) if method == "paraformer" else BOTH
    peers = bench.peers(replace(job, batch_seconds=bench.sizes.file_batches), names)
    subsampling = bench.base.corpus.subsampling
    ours = {f"asrkit as shipped ({subsampling}x)": bench.ours(job, f"model.subsampling={subsampling}")}
    if bench.mandarin and method == "ctc":
        ours[f"{STEM} (4x)"] = bench.ours(job, "model.subsampling=4", peers_stem=True)
    return Comparison(f"files to text, {title}", ours, peers)


def compiling(bench: Bench) -> Comparison:
    """Compiling happens in the warm-up, and is not timed."""
    job, ours = bench.steps(bench.sizes.updates, 2.5 * bench.sizes.update), {}
    for words in product(("model=small", "model=base"), ("train.compile=false", "train.compile=true")):
        ours[f"asrkit, `{' '.join(words)}`"] = bench.ours(job, *HYBRID, *words)
    return Comparison(f"training step, CTC/attention, {job.batch_seconds[0]:g} s", ours, {})


def gpu_step(bench: Bench) -> Comparison:
    sizes = bench.sizes
    peers = bench.peers(bench.steps(sizes.gpu_updates, *sizes.gpu_peer_batches))
    job = bench.steps(sizes.gpu_updates, sizes.gpu_update)
    modes = [f"train.compile={mode}" for mode in ("false", "true", "graphs")]
    ours = {f"asrkit, `{mode}`": bench.ours(job, *HYBRID, *_bf16(job), mode) for mode in modes}
    return Comparison(f"training step, CTC/attention, {sizes.gpu_update:g} s, repeated audio", ours, peers)


def _bf16(job: Job) -> tuple[str, ...]:
    return () if job.device == "cpu" else ("train.precision=bf16",)


def gpu_train(bench: Bench) -> Comparison:
    sizes, ours = bench.sizes, {}
    clips = tuple(repeated(bench.base.clips, 20 * sizes.gpu_update))
    job = bench.steps(sizes.gpu_run, sizes.gpu_update, clips=clips)
    for mode in ("train.compile=false", "train.compile=true"):
        run = replace(job, settings=(*HYBRID, *_bf16(job), mode))
        cache = Path(tempfile.mkdtemp(dir=bench.work))
        ours[f"asrkit, `{mode}`"] = bench.attempt(partial(trainers.asrkit_steady, run, cache))
    return Comparison("`asrkit train` end to end, 4x subsampling, repeated audio", ours, {})


def gpu_decode(bench: Bench) -> Comparison:
    job, subsampling = bench.files("lm", bench.sizes.gpu_files), bench.base.corpus.subsampling
    ours = {
        f"asrkit as shipped, {seconds:g} s batches": bench.ours(
            job, f"model.subsampling={subsampling}", batch_seconds=(seconds,)
        )
        for seconds in (bench.sizes.gpu_update, 3 * bench.sizes.gpu_update)
    }
    return Comparison("files to text, CTC beam 10 with a 4-gram, repeated audio", ours, {})


CPU_ROWS = {
    "step": step,
    "paraformer-step": paraformer_step,
    "shipped": shipped,
    "epoch": epoch,
    "ctc": partial(files_to_text, "ctc", "CTC greedy"),
    "paraformer": partial(files_to_text, "paraformer", "Paraformer"),
    "attention": partial(files_to_text, "attention", "attention beam 10"),
}
GPU_ROWS = {"gpu-step": gpu_step, "gpu-train": gpu_train, "gpu-decode": gpu_decode}
OTHER_ROWS = {"compile": compiling}  # only on request
