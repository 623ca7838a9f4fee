"""Time `asrkit score` on synthetic English and Mandarin transcripts with speakers, start-up included.

python scripts/bench_score.py [UTTERANCES ...]      default: 100000 1000000
python scripts/bench_score.py --jiwer               counting errors with and without jiwer's wrapper
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

UTTERANCES_A_SPEAKER = 100
ERROR_RATE = 0.1


def pairs(language: str, count: int) -> Iterator[tuple[str, str]]:
    """Sentences of 5 to 35 words or Han characters, about the length of LibriSpeech's and Common Voice's."""
    rng = np.random.default_rng(0)
    if language == "English":
        letters = list("abcdefghijklmnopqrstuvwxyz")
        units, space, stop = ["".join(rng.choice(letters, rng.integers(2, 8))) for _ in range(5000)], " ", ""
    else:
        units, space, stop = [chr(0x4E00 + code) for code in range(5000)], "", "。"
    for length in rng.integers(5, 36, count):
        ref = [units[number] for number in rng.integers(len(units), size=length).tolist()]
        hyp = list(ref)
        for place in np.flatnonzero(rng.random(length) < ERROR_RATE)[::-1]:
            hyp[place : place + 1] = [[], [ref[0]], [ref[0]], [ref[place], ref[-1]]][rng.integers(4)]
        yield space.join(ref) + stop, space.join(hyp)


def time_command(language: str, count: int, folder: Path) -> str:
    refs, hyps = folder / "ref.jsonl", folder / "hyp.txt"
    with refs.open("w", encoding="utf-8") as manifest, hyps.open("w", encoding="utf-8") as kaldi:
        for number, (ref, hyp) in enumerate(pairs(language, count)):
            speaker = f"s{number // UTTERANCES_A_SPEAKER}"
            record = {"id": f"u{number}", "audio": f"u{number}.wav", "text": ref, "speaker": speaker}
            print(json.dumps(record, ensure_ascii=False), file=manifest)
            print(f"u{number} {hyp}", file=kaldi)
    began, before = time.perf_counter(), os.times()
    command = [sys.executable, "-m", "asrkit", "score", refs, hyps, "--json"]
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    wall, cpu = time.perf_counter() - began, sum(os.times()[2:4]) - sum(before[2:4])
    size = f"{result['utterances']:,} utterances, {result['speakers']:,} speakers"
    return f"{language}, {size}: {wall:.1f} s ({cpu:.1f} s of CPU), MER {result['mer']['rate']:.2%}"


def time_jiwer(count: int) -> str:
    import jiwer

    from asrkit.scoring.alignment import count_all

    refs, hyps = map(list, zip(*pairs("English", count), strict=True))
    began = time.process_time()
    for ref, hyp in zip(refs, hyps, strict=True):
        count_all(ref, hyp, count_spaces=True)
    ours = time.process_time() - began
    for first in range(0, count, 1000):  # in batches, which suits it best
        for process in (jiwer.process_words, jiwer.process_characters):
            process(refs[first : first + 1000], hyps[first : first + 1000])
    theirs = time.process_time() - began - ours
    return f"CER and WER counts of {count:,} utterances: {ours:.1f} s of CPU, or {theirs:.1f} s through jiwer"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("counts", nargs="*", type=int, default=[100_000, 1_000_000], metavar="UTTERANCES")
    parser.add_argument("--jiwer", action="store_true")
    args = parser.parse_args()
    if args.jiwer:
        print(time_jiwer(args.counts[0]))
        return
    with tempfile.TemporaryDirectory() as folder:
        for count in args.counts:
            for language in ("English", "Mandarin"):
                print(time_command(language, count, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
