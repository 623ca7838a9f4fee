"""The fresh process: it does the job that lies in its working folder."""

import pickle
from importlib import import_module
from pathlib import Path

from benchmark.job import MODULES

if __name__ == "__main__":
    job = pickle.loads(Path("job").read_bytes())
    task = getattr(import_module(f"benchmark.{MODULES[job.system]}"), job.task)
    Path("result").write_bytes(pickle.dumps(task(job)))
