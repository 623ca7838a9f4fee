"""Files to text with each method against greedy decoding, and the effect and the cost of hotwords."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import asrkit
from asrkit.data.audio import SAMPLE_RATE
from asrkit.data.dataset import load_dataset
from asrkit.decode.settings import methods
from asrkit.text.tokenizer import UNKNOWN


def fastest(jobs, repeats):
    """Each job's best time. They take turns, so that a slow moment of the machine falls on all."""
    times = dict.fromkeys(jobs, float("inf"))
    for _ in range(repeats):
        for name, job in jobs.items():
            began = time.perf_counter()
            job()
            times[name] = min(times[name], time.perf_counter() - began)
    return times


def files_to_text(model, dataset, lm_weight):
    files = [str(utterance.audio) for utterance in dataset]
    settings = {"greedy CTC": ["decode.method=ctc", "decode.beam=1"]}
    for method in methods(asrkit.load(model).network.spec.heads):
        settings[method] = [f"decode.method={method}", "decode.beam=10", f"decode.lm_weight={lm_weight}"]
    recognizers = {name: asrkit.load(model, words) for name, words in settings.items()}
    api = fastest({name: lambda one=one: one.transcribe(files) for name, one in recognizers.items()}, 12)
    command = [sys.executable, "-m", "asrkit", "transcribe", model, *files]
    run = {
        name: lambda w=w: subprocess.run([*command, *w], check=True, capture_output=True)
        for name, w in settings.items()
    }
    cli = fastest(run, 3)
    print(f"{len(files)} files, {dataset.samples.sum() / SAMPLE_RATE:.0f} s, beam 10, LM weight {lm_weight}")
    for name in settings:
        print(
            f"  {name:11} API {api[name]:.3f} s ({api[name] / api['greedy CTC']:.2f}x)   "
            f"command line {cli[name]:.2f} s ({cli[name] / cli['greedy CTC']:.2f}x)"
        )


def hotwords(model, data, dataset, folder, extra):
    """The phrases are the first words of every third reference: they are chosen without decoding."""
    tokenizer = asrkit.load(model).tokenizer
    references = [tokenizer.normalizer(utterance.text) for utterance in dataset]
    spaced = sum(" " in text for text in references) > len(references) / 2
    units, gap = [text.split() if spaced else list(text) for text in references], " " * spaced
    known = [
        one for one in units[::3] if len(one) >= 4 and UNKNOWN not in tokenizer.encode(gap.join(one[:4]))
    ]
    phrases = sorted({gap.join(one[:4]) for one in known})
    rng = np.random.default_rng(0)
    vocabulary = sorted({unit for one in units for unit in one if UNKNOWN not in tokenizer.encode(unit)})
    many = set(phrases)
    while len(many) < 5000:
        many.add(gap.join(rng.choice(vocabulary, rng.integers(3, 6))))
    lists = {"none": None, f"{len(phrases)} phrases": phrases, "5000 phrases": sorted(many)}

    def holds(text, phrase):
        return f"{gap}{phrase}{gap}" in f"{gap}{text}{gap}"

    wanted = [
        (row, phrase) for row, text in enumerate(references) for phrase in phrases if holds(text, phrase)
    ]
    others = sorted(set(range(len(references))) - {row for row, _ in wanted})
    print(f"hotwords: {len(wanted)} occurrences, {len(others)} other utterances")
    for method in methods(asrkit.load(model).network.spec.heads):
        jobs, lines = {}, {}
        for name, listed in lists.items():
            path = folder / f"{name}.txt"
            path.write_text("\n".join(listed or []), encoding="utf-8")
            words = [f"decode.method={method}", f"decode.hotwords={path if listed else 'null'}", *extra]
            recognizer = asrkit.load(model, words)
            texts = recognizer.evaluate(data).texts
            recall = sum(holds(texts[row], phrase) for row, phrase in wanted)
            scoring = {"score.count_spaces": recognizer.config.score.count_spaces}
            rest = asrkit.score(
                [references[row] for row in others], [texts[row] for row in others], scoring
            ).cer
            lines[name] = (
                f"recall {recall}/{len(wanted)}, CER of the others {rest.rate:.2%} ({rest.errors} errors)"
            )
            batches = list(
                recognizer.encode(dataset)
            )  # They keep their posteriors, so only the search is timed.
            jobs[name] = lambda r=recognizer, b=batches: [one.search(r.search, r.fusion) for one in b]
        times = fastest(jobs, 30)
        for name, line in lines.items():
            cost = f"{times[name] * 1e3:.1f} ms ({times[name] / times['none']:.2f}x)"
            print(f"  {method:11}{name:13} {line}, search {cost}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("extra", nargs="*", metavar="key=value", help="for the hotword runs")
    parser.add_argument("--lm-weight", type=float, default=0.3)
    parser.add_argument("--only", choices=("files", "hotwords"))
    args = parser.parse_args()
    dataset = load_dataset([Path(args.data)])
    if args.only != "hotwords":
        files_to_text(args.model, dataset, args.lm_weight)
    if args.only != "files":
        with tempfile.TemporaryDirectory() as folder:
            hotwords(args.model, args.data, dataset, Path(folder), args.extra)


if __name__ == "__main__":
    main()
