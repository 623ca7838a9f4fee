"""The cost of large corpora: indexing a manifest, planning an epoch, and loading from the cache.

    python scripts/bench_index.py index [--size 1000000]
    python scripts/bench_index.py plan [--size 10000000] [sampling.KEY=VALUE ...]
    python scripts/bench_index.py load

Each figure comes from a process of its own, with an empty cache folder.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile

INDEX = """from asrkit.config.schema import ReadConfig
from asrkit.data.dataset import scan_dataset
dataset = scan_dataset(["{}"], ReadConfig())
assert dataset.samples[1] and dataset[len(dataset) - 1].text"""


def timed(title, *arguments):
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status
    wall, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    print(f"{title}: {wall:.2f} s, {cpu:.2f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB")


def write(path, size, audio):
    with open(path, "w", encoding="utf-8") as file:
        for number in range(size):
            row = {"id": f"utt{number:08}", "audio": audio(number), "text": "而对楼市成交抑制作用最大的限购"}
            row |= {"duration": 4.5, "speaker": f"s{number // 300}"}
            file.write(json.dumps(row, ensure_ascii=False) + "\n")
    time.sleep(0.1)
    return path


def clips(folder, count):
    for number in range(count):
        soundfile.write(folder / f"{number}.wav", np.random.default_rng(number).uniform(-1, 1, 72000), 16000)
    return lambda number: f"{number % count}.wav"


def index(folder, size, _):
    """First with a file for each line, none of which exists; then a full check, of 100 real files."""
    path = write(folder / "a.jsonl", size or 10**6, lambda number: f"wav/{number // 1000}/{number}.wav")
    for title in ("index", "index again"):
        timed(title, "-c", INDEX.format(path))
    path = write(folder / "b.jsonl", size or 10**6, clips(folder, 100))
    for title in ("data check", "data check again"):
        timed(title, "-m", "asrkit", "data", "check", path)


def plan(folder, size, settings):
    """On 1,000 utterances, each listed many times: the arrays are as large as for distinct ones."""
    from asrkit.config.overrides import parse
    from asrkit.config.schema import Config
    from asrkit.data.dataset import load_dataset
    from asrkit.data.plan import Plan
    from asrkit.data.sampler import Sampler

    dataset = load_dataset([write(folder / "a.jsonl", 1000, clips(folder, 1))])
    dataset = dataset.subset(np.arange(size or 10**7) % 1000)
    seconds = np.random.default_rng(0).uniform(1, 6, len(dataset))
    cpu = time.process_time()
    sampler = Sampler(parse(Config, settings).sampling, dataset, 1, False)
    print(f"the sampler, once for a run: {time.process_time() - cpu:.1f} s of CPU")
    began, cpu = time.perf_counter(), time.process_time()
    last = next(one for one in Plan(sampler, seconds, 1000, 0).updates() if one.epochs_after == 1)
    print(
        f"all updates of an epoch of {last.draws[-1] + 1} draws: {time.perf_counter() - began:.1f} s, "
        f"{time.process_time() - cpu:.1f} s of CPU, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB for the whole process"
    )


def load(folder, size, _):
    from asrkit.config.schema import AugmentConfig, SamplingConfig
    from asrkit.data.batch import Loader
    from asrkit.data.dataset import load_dataset
    from asrkit.data.plan import Plan
    from asrkit.data.sampler import Sampler
    from asrkit.data.trainset import TrainSet
    from asrkit.text import Normalizer, TokenizerConfig, train_tokenizer

    dataset = load_dataset([write(folder / "a.jsonl", size or 5000, clips(folder, 500))])
    data = TrainSet.encode(dataset, train_tokenizer([dataset[0].text], TokenizerConfig(), Normalizer()))
    updates = Plan(Sampler(SamplingConfig(), dataset, 1, False), data.seconds, 400, 0).updates
    for workers in (1, 2, 4):
        began, cpu = time.perf_counter(), time.process_time()
        batches = Loader(data, AugmentConfig(speed=0.1), 4, 0, workers).prefetch(islice(updates(), 200))
        audio = sum(one.seconds for _, batch in batches for one in batch)
        wall, cpu = time.perf_counter() - began, time.process_time() - cpu
        print(
            f"{workers} workers: {audio / wall:,.0f} audio seconds a second, {audio / cpu:,.0f} by CPU time"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["index", "plan", "load"])
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--size", type=int)
    args = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ASRKIT_CACHE"] = f"{scratch}/cache"
        globals()[args.what](Path(scratch), args.size, args.settings)
