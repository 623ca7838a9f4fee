"""The parts of `bench.py`, which other scripts borrow. Only the measured processes import torch."""
