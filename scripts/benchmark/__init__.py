"""The parts of `bench.py` and `bench_commands.py`. Only the measured processes import torch."""
