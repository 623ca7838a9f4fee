"""Run the GPU tests, then the benchmark's GPU rows. Arguments go to bench.py; `--alone` needs no network."""

import subprocess
import sys
from pathlib import Path

import torch

SCRIPTS = Path(__file__).resolve().parent

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no CUDA device.")
    tests = subprocess.call([sys.executable, "-m", "pytest", "-m", "gpu"], cwd=SCRIPTS.parent)
    # The benchmark runs even so: one visit to a GPU should show all that is wrong.
    bench = subprocess.call([sys.executable, SCRIPTS / "bench.py", "--device", "cuda", *sys.argv[1:]])
    sys.exit(tests or bench)
