"""Compare a long file of joined utterances with the same utterances one by one.

    python scripts/bench_long.py MODEL DATA [--gaps 0 1] [--memory] [key=value ...]

The utterances are joined in shuffled orders, repeated until they fill the time. A word is inside if the whole
of it lies within the utterance that it belongs to, which an alignment of the texts decides.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from rapidfuzz.distance import Levenshtein

import asrkit
from asrkit.data.audio import SAMPLE_RATE
from asrkit.data.corpora import find_sets
from asrkit.data.dataset import load_dataset
from asrkit.decode.timing.words import split_words


def join(waves, path, seconds, gap, snr=None):
    """Write the file. Return each utterance's number, first sample and end."""
    rng, spans, at = np.random.default_rng(0), [], 0
    noise = 0 if snr is None else np.median([wave.std() for wave in waves]) / 10 ** (snr / 20)
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1, "PCM_16") as file:
        while at < seconds * SAMPLE_RATE:
            for number in rng.permutation(len(waves)):
                if at < seconds * SAMPLE_RATE:
                    part = np.pad(waves[number], (0, int(rng.uniform(0.2, 1.8) * gap * SAMPLE_RATE)))
                    file.write((part + rng.normal(0, noise, len(part)) if noise else part).clip(-1, 1))
                    spans.append((number, at, at + len(waves[number])))
                    at += len(part)
    return spans


def cer(recognizer, references, texts):
    """Of the joined texts, so that both sides are scored alike."""
    joined = [recognizer.tokenizer.normalizer(" ".join(side)) for side in (references, texts)]
    one, other = (text if recognizer.config.score.count_spaces else text.replace(" ", "") for text in joined)
    return 100 * Levenshtein.distance(one, other) / len(one)


def judge(recognizer, words, references, spans):
    """For each word, whether it is inside and whether it is right. An insertion has two utterances."""
    normal = recognizer.tokenizer.normalizer
    truth = [(word, row) for row, text in enumerate(references) for _, word in split_words(normal(text))]
    inside, right = np.zeros(len(words), bool), np.zeros(len(words), bool)
    heard = [normal(word.text) for word in words]
    for tag, first, end, low, high in Levenshtein.opcodes([word for word, _ in truth], heard):
        for at in range(low, high):
            owners = truth[max(first - 1, 0) : end + 1] if tag == "insert" else [truth[first + at - low]]
            start, stop = (
                words[at].start * SAMPLE_RATE + 16,
                words[at].end * SAMPLE_RATE - 16,
            )  # rounded to 1 ms
            inside[at] = any(spans[row][1] <= start and stop <= spans[row][2] for _, row in owners)
            right[at] = tag == "equal"
    return inside, right


def separation(confidences, right):
    """The chance that a right word has a higher confidence than a wrong one: the area under the ROC curve."""
    wrong = np.sort(confidences[~right])
    below = sum(wrong.searchsorted(confidences[right], side) for side in ("left", "right")) / 2
    return below.mean() / max(len(wrong), 1)


def accuracy(recognizer, texts, path, spans):
    references = [texts[number] for number, *_ in spans]
    with soundfile.SoundFile(path) as file:
        clips = (file.read(end - file.seek(first), "float32") for _, first, end in spans)
        alone = cer(recognizer, references, recognizer.transcribe(clips, SAMPLE_RATE))
    began = time.process_time()
    (result,) = recognizer.recognize(path, timestamps=True)
    middle = time.process_time()
    aligned = recognizer.align(path, "\n".join(references))
    ended = time.process_time()
    inside, right = judge(recognizer, result.words, references, spans)
    return {
        "utterances": len(spans),
        "CER one by one": alone,
        "CER as one file": cer(recognizer, references, [result.text]),
        "% of words inside": 100 * inside.mean(),
        "confidence AUC": separation(np.array([word.confidence for word in result.words]), right),
        "CPU s": middle - began,
        "% of given words inside": 100 * judge(recognizer, aligned.words, references, spans)[0].mean(),
        "CPU s to align": ended - middle,
    }


def peak_megabytes(*words):
    """Of the command line. It starts from a fresh process, since a child inherits its parent's peak."""
    watch = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL);"
    watch += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    command = [
        sys.executable,
        "-c",
        watch,
        sys.executable,
        "-m",
        "asrkit",
        "transcribe",
        *map(os.fspath, words),
    ]
    return int(subprocess.check_output(command)) / (2**20 if sys.platform == "darwin" else 2**10)


def report(row):
    print(json.dumps({key: round(value, 3) for key, value in row.items()}), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument(
        "--gaps", type=float, nargs="*", default=[0, 1], help="mean seconds between utterances"
    )
    parser.add_argument("--snr", type=float, help="add white noise this many dB below the median utterance")
    parser.add_argument("--memory", action="store_true", help="compare the peak with ten times the length")
    args = parser.parse_intermixed_args()
    recognizer, dataset = asrkit.load(args.model, args.overrides), load_dataset(find_sets(args.data, "test"))
    waves, texts = [dataset.audio(row) for row in range(len(dataset))], [one.text for one in dataset]
    print(
        f"{len(waves)} utterances, {sum(map(len, waves)) / SAMPLE_RATE / 60:.1f} minutes; {recognizer.search}"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "joined.wav"
        for gap in args.gaps:
            spans = join(waves, path, 60 * args.minutes, gap, args.snr)
            report({"gap": gap} | accuracy(recognizer, texts, path, spans))
        for minutes in [args.minutes, 10 * args.minutes] * args.memory:
            join(waves, path, 60 * minutes, 1, args.snr)
            report(
                {
                    "minutes": minutes,
                    "peak MB": peak_megabytes(args.model, path, "--format=json", *args.overrides),
                }
            )


if __name__ == "__main__":
    main()
