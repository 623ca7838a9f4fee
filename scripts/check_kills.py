"""Kill a run with SIGKILL at random moments, and compare its weights and log with an unbroken run's.

    python scripts/check_kills.py [KILLS]

The run has dropout, augmentation and three heads, and trains on a synthetic corpus of tones.
"""

import random
import re
import signal
import sys
import tempfile
import time
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import crew
import tones


def saving(folder: Path, pid: int) -> bool:
    return any(folder.glob(f".{pid}.checkpoint*"))


def reached(folder: Path) -> int:
    steps = re.findall(rb'"step": (\d+)', (folder / "metrics.jsonl").read_bytes())
    return int(steps[-1]) if steps else 0


def main(root: Path, kills: int) -> bool:
    corpus, broken, rng = tones.write_corpus(root), root / "broken", random.Random(0)
    settings = ["objective=joint", "model.dropout=0.1", "augment=standard", f"train.steps={8 * kills}"]
    settings += ["train.validations=10", "train.log_every=2", "train.diagnose_every=11"]
    crew.run(crew.command, crew.words(corpus, root / "unbroken", *settings))
    update = tones.read_manifest(root / "unbroken/metrics.jsonl")[-2]["seconds"] / (8 * kills)
    arguments, in_saves = crew.words(corpus, broken, *settings, "train.checkpoint_minutes=0.002"), 0
    for number, step in enumerate(sorted(rng.sample(range(7 * kills), kills))):
        (logs := root / f"attempt{number}").mkdir()
        boards = set(broken.glob("tensorboard/*"))
        (process,) = crew.start(logs, crew.command, arguments)
        # One kill in five is timed from the start of the process, and the others from a random update.
        while number % 5 and process.is_alive():
            if set(broken.glob("tensorboard/*")) - boards and reached(broken) >= step:
                break
            time.sleep(0.01)
        time.sleep(rng.uniform(0, (3 if number % 5 else 12) * update))
        while number % 3 == 1 and process.is_alive() and not saving(broken, process.pid):
            time.sleep(0.0005)
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL, (
            "the run ended before its last kill; try a quieter machine"
        )
        in_saves += saving(broken, process.pid)
        said = [line for line in (logs / "0.log").read_text().splitlines() if line.startswith("Resuming")]
        print(f"kill {number + 1}{', during a save' * saving(broken, process.pid)}.", *said)
    crew.run(crew.command, arguments)
    found, expected = crew.weights(broken), crew.weights(root / "unbroken")
    same_weights = all(torch.equal(found[name], expected[name]) for name in expected)
    same_log = crew.logged(broken) == crew.logged(root / "unbroken")
    print(f"{kills} kills, {in_saves} during a save. Identical weights: {same_weights}; log: {same_log}.")
    return same_weights and same_log


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 20))
