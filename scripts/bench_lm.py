"""asrkit's language models beside KenLM: agreement, perplexity, speed and size.

    python scripts/bench_lm.py TEXT... --lmplz PATH

Run it where the `kenlm` module is installed. Each character of the text is a word, as in a Mandarin model.
Every twentieth sentence is held out. For the timings the text is joined by its mirror image, which doubles
the number of n-grams. Each time is the best of `--repeats`, with numba's kernels compiled beforehand.
"""

import argparse
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import kenlm
import numpy as np

from asrkit.lm import load_lm, read_sentences, train_lm

QUIET = kenlm.Config()
QUIET.show_progress, QUIET.arpa_complain = False, kenlm.ARPALoadComplain.NONE


class Bench:
    def __init__(self, folder: Path, lmplz: str, repeats: int) -> None:
        self.folder, self.program, self.repeats = folder, lmplz, repeats
        self.ours, self.theirs = folder / "ours.arpa", folder / "theirs.arpa"

    def save(self, name: str, sentences: list[list[str]]) -> Path:
        path = self.folder / name
        path.write_text("".join(" ".join(words) + "\n" for words in sentences), encoding="utf-8")
        return path

    def lmplz(self, text: Path, order: int, prune: tuple[int, ...] = ()) -> None:
        options = ["-o", order, "-S", "500M", "-T", self.folder, *(["--prune", *prune] if prune else [])]
        run(self.program, *options, "--discount_fallback", "--text", text, "--arpa", self.theirs)

    def best(self, job: Callable[[], object], cached: bool = False) -> float:
        times = []
        for _ in range(self.repeats):
            if not cached:
                shutil.rmtree(os.environ["ASRKIT_CACHE"], ignore_errors=True)
            start = time.perf_counter()
            job()
            times.append(time.perf_counter() - start)
        return min(times)


def run(*command: object) -> None:
    subprocess.run([str(part) for part in command], check=True, capture_output=True)


def footprint(model) -> int:
    return model.table.cells.nbytes + model.spellings.nbytes


def kenlm_scores(path: Path, sentences: list[list[str]]) -> np.ndarray:
    model = kenlm.Model(str(path), QUIET)
    return np.array([score for words in sentences for score, _, _ in model.full_scores(" ".join(words))])


def accuracy(bench: Bench, sentences: list[list[str]]) -> None:
    held, text = sentences[::20], bench.save("train.txt", [s for i, s in enumerate(sentences) if i % 20])
    print("| order | prune | perplexity | lmplz's | largest log10 gap to kenlm | bytes an n-gram |")
    print("|---|---|---|---|---|---|")
    for order, prune in [(2, ()), (3, (1, 1, 2)), (4, ()), (4, (0, 0, 1)), (6, ())]:
        made = train_lm(read_sentences([text]), bench.ours, order, prune)
        bench.lmplz(text, order, prune)
        perplexities, gap = [], 0.0
        for path in (bench.theirs, bench.ours):  # Both programs score both files.
            model, expected = load_lm(path), kenlm_scores(path, held)
            scores = np.concatenate([model.token_scores(words) for words in held]) / math.log(10)
            gap = max(gap, np.abs(scores - expected).max())
            perplexities.append(10 ** -expected.mean())
        size = footprint(model) / sum(made.ngrams)
        print(
            f"| {order} | {prune} | {perplexities[1]:.4f} | {perplexities[0]:.4f} | {gap:.1e} | {size:.1f} |"
        )


def speed(bench: Bench, sentences: list[list[str]]) -> None:
    sentences = sentences + [words[::-1] for words in sentences]
    tenth, text = bench.save("tenth.txt", sentences[::10]), bench.save("whole.txt", sentences)
    small = bench.best(lambda: train_lm(read_sentences([tenth]), bench.ours, 4))
    made = train_lm(read_sentences([text]), bench.ours, 4)
    print(f"\n4-gram model: {made.words:,} tokens, {sum(made.ngrams):,} n-grams\n")
    print("| job | asrkit, s | KenLM, s | ratio |\n|---|---|---|---|")

    def row(job: str, ours: float, theirs: float) -> None:
        print(f"| {job} | {ours:.4f} | {theirs:.4f} | {ours / theirs:.3f} |", flush=True)

    lmplz = bench.best(lambda: bench.lmplz(text, 4))
    whole = bench.best(lambda: train_lm(read_sentences([text]), bench.ours, 4))
    row("estimate, `train_lm`", whole, lmplz)
    command = [sys.executable, "-c", "from asrkit.cli import main; main()", "lm", "train", text]
    row("estimate, `asrkit lm train`", bench.best(lambda: run(*command, "-o", bench.ours)), lmplz)
    for name, path in (("our", bench.ours), ("lmplz's", bench.theirs)):
        theirs = bench.best(lambda path=path: kenlm.Model(str(path), QUIET))
        row(f"first load of {name} file", bench.best(lambda path=path: load_lm(path)), theirs)
    row("second load", bench.best(lambda: load_lm(path), cached=True), theirs)
    row(
        "first load in a new process, with imports",
        bench.best(lambda: run(sys.executable, "-c", f"import asrkit.lm; asrkit.lm.load_lm({str(path)!r})")),
        bench.best(lambda: run(sys.executable, "-c", f"import kenlm; kenlm.Model({str(path)!r})")),
    )
    size = footprint(load_lm(path)) / sum(made.ngrams)
    print(f"\nThe table takes {size:.1f} bytes an n-gram.")
    print(
        f"Estimating from a tenth of the text takes {small:.3f} s; the whole takes {whole / small:.1f}x that."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text", nargs="+")
    parser.add_argument("--lmplz", default="lmplz")
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    sentences = [list("".join(words)) for words in read_sentences(args.text)]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ASRKIT_CACHE"] = f"{folder}/cache"
        bench = Bench(Path(folder), args.lmplz, args.repeats)
        accuracy(bench, sentences)
        speed(bench, sentences)


if __name__ == "__main__":
    main()
