"""Train on two nodes, kill one, and let `torchrun --max-restarts` carry the run to its end.

    sudo python scripts/check_nodes.py

The nodes are two network namespaces joined by a veth pair, which this script makes and removes. They share
the run folder, and each has its own audio cache. It needs Linux and `ip`.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import crew
import tones

NODES = [f"asrkit{os.getpid()}{letter}" for letter in "ab"]
ADDRESSES = ["10.77.0.1", "10.77.0.2"]  # They exist only inside the namespaces.
SETTINGS = ["objective=hybrid", "model.dropout=0.1", "train.steps=60", "train.validations=4"]


def ip(words: str) -> str:
    return subprocess.run(["ip", *words.split()], check=True, stdout=subprocess.PIPE, text=True).stdout


def kill(node: int) -> None:
    """Everything that this script started on a node: torchrun and its worker."""
    for pid in ip(f"netns pids {NODES[node]}").split():
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)


@contextmanager
def network() -> Iterator[None]:
    with ExitStack() as stack:
        for node, name in enumerate(NODES):
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
            stack.callback(kill, node)
        ip(f"link add wire netns {NODES[0]} type veth peer name wire netns {NODES[1]}")
        for name, address in zip(NODES, ADDRESSES, strict=True):
            for words in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
                ip(f"-n {name} {words}")
        yield


def start(root: Path, node: int) -> subprocess.Popen[bytes]:
    torchrun = (
        f"-m torch.distributed.run --nnodes 2 --nproc-per-node 1 --max-restarts 3 "
        f"--local-addr {ADDRESSES[node]} --rdzv-backend c10d --rdzv-id check "
        f"--rdzv-endpoint {ADDRESSES[0]}:29400 --rdzv-conf is_host={1 - node}"
    )
    command = ["ip", "netns", "exec", NODES[node], sys.executable, *torchrun.split()]
    own = {"GLOO_SOCKET_IFNAME": "wire", "OMP_NUM_THREADS": "1", "ASRKIT_CACHE": str(root / f"cache{node}")}
    own["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"  # Or torchrun cannot take in a replacement node.
    with open(root / f"node{node}.log", "ab") as log:
        words = ["-m", "asrkit", *crew.words(root, root / "run", *SETTINGS)]
        return subprocess.Popen([*command, *words], env=os.environ | own, stdout=log, stderr=log)


def main(root: Path) -> bool:
    tones.write_corpus(root)
    with network():
        nodes = [start(root, 0), start(root, 1)]
        while not (root / "run/checkpoint.pt").exists() and all(one.poll() is None for one in nodes):
            time.sleep(0.02)
        kill(1)
        nodes[1].wait()
        print("Node 1 is killed; starting its replacement.", flush=True)
        nodes[1] = start(root, 1)
        with suppress(subprocess.TimeoutExpired):
            for one in nodes:
                one.wait(150)
        statuses = [one.poll() for one in nodes]
    output = "".join((root / f"node{node}.log").read_text() for node in range(2))
    if statuses != [0, 0] or "Resuming" not in output:
        print(output)
        return False
    print(
        *(line for line in output.splitlines() if line.startswith(("Ranks", "asrkit:", "Resuming"))), sep="\n"
    )
    crew.run(crew.command, crew.words(root, root / "unbroken", *SETTINGS), size=2)
    found, expected = crew.weights(root / "run"), crew.weights(root / "unbroken")
    same = all(torch.equal(found[name], expected[name]) for name in expected)
    print(f"Both nodes finished. Weights identical to an unbroken run's on two ranks: {same}.")
    return same


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
