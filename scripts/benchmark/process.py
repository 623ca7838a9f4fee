"""Running a command in a fresh process, with its time and its peak memory."""

import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


class Failed(Exception):
    """A command that did not succeed, with the end of what it printed."""


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak: float  # MiB resident in its largest process; Linux starts that count at the caller's own size


def run(command: Sequence[object], folder: Path, **variables: str) -> Usage:
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        began = time.perf_counter()
        with subprocess.Popen(words, cwd=folder, env=os.environ | variables, stdout=log, stderr=log) as child:
            _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - began
            child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            log.seek(0)
            raise Failed(f"{' '.join(words)[:300]}: status {child.returncode}\n{log.read()[-2500:]}")
    return Usage(seconds, usage.ru_maxrss / 1024)
