"""Run the GPU tests, then time training and decoding on the demo corpus. Needs no network."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import asrkit

ROOT = Path(__file__).resolve().parents[1]


def benchmark(device, size, batch_seconds, steps):
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "recipe": "demo",
            "model": size,
            "device": device,
            "run_dir": folder,
            "decode.method": "ctc",
        }
        train = {
            "steps": steps,
            "batch_seconds": batch_seconds,
            "validations": 1,
            "log_every": max(1, steps // 10),
        }
        run = asrkit.train(settings | {f"train.{key}": value for key, value in train.items()})
        entries = map(json.loads, (run.run_dir / "metrics.jsonl").read_text(encoding="utf-8").splitlines())
        speed = statistics.median(entry["audio_seconds_per_second"] for entry in entries if "loss" in entry)
    return (
        f"model={size}, {batch_seconds} s updates: {speed:.0f} audio s/s; after {steps} updates, "
        f"test CER {run.results['cer']['rate']:.2%} at real-time factor {run.results['rtf']:.2g}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu skips the tests and only tries the benchmark")
    parser.add_argument("--steps", type=int, default=400)
    args = parser.parse_args()
    name = args.device
    if args.device != "cpu":
        if not torch.cuda.is_available():
            sys.exit("PyTorch sees no CUDA device.")
        name = torch.cuda.get_device_name(args.device)
        if failed := subprocess.call([sys.executable, "-m", "pytest", "-m", "gpu"], cwd=ROOT):
            sys.exit(failed)
    lines = [benchmark(args.device, *job, args.steps) for job in (("tiny", 60), ("base", 400))]
    print(f"{name}, torch {torch.__version__}", *lines, sep="\n")


if __name__ == "__main__":
    main()
