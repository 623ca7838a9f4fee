"""asrkit beside FunASR and ESPnet on the same work, each in a fresh process, as a Markdown table.

Needs Linux. The peers are installed in an environment of their own, on this one's torch. With no corpus
given, the audio is the demo's synthetic speech. Weights are random, and outputs have the real transcripts'
lengths. The files of benchmark/ say how each side is set up.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from benchmark import table
from benchmark.corpora import CORPORA, DEMO, duration, sample
from benchmark.environment import PEERS, peers_python
from benchmark.job import Job, submit
from benchmark.process import Failed
from benchmark.rows import CPU_ROWS, GPU_ROWS, OTHER_ROWS, QUICK, Bench, Sizes

from asrkit.errors import UserError
from asrkit.files import cache_dir

ROWS = CPU_ROWS | GPU_ROWS | OTHER_ROWS
DEMO_ROOT = Path(__file__).resolve().parents[1] / "recipes" / "demo"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for key, corpus in CORPORA.items():
        parser.add_argument(f"--{key}", type=Path, metavar="CORPUS", help=f"a folder of {corpus.name} speech")
    parser.add_argument(
        "--peers", type=Path, metavar="DIR", help="their environment; made if it is not there"
    )
    parser.add_argument("--alone", action="store_true", help="run asrkit only, and install nothing")
    parser.add_argument("--device", default="cpu", help="cuda runs the gpu rows")
    parser.add_argument(
        "--only", nargs="+", action="extend", choices=ROWS, metavar="ROW", help=", ".join(ROWS)
    )
    parser.add_argument("--quick", action="store_true", help="the smallest sizes, to see that all works")
    return parser.parse_args()


def benches(args: argparse.Namespace, work: Path) -> list[Bench]:
    sizes = QUICK if args.quick else Sizes()
    python = None if args.alone else peers_python((args.peers or cache_dir("peers")).absolute())
    given = [(corpus, root) for key, corpus in CORPORA.items() if (root := getattr(args, key))]
    made = []
    for corpus, root in given or [(DEMO, DEMO_ROOT)]:
        seconds = sizes.other_samples if made else sizes.sample
        job = Job("asrkit", "", args.device, corpus, tuple(sample(corpus, root, seconds, work / corpus.name)))
        print(
            f"- {corpus.name}: {len(job.clips)} clips, mean {duration(job.clips) / len(job.clips):.1f} s, "
            f"{job.token_rate:.1f} tokens a second from a vocabulary of {corpus.vocabulary:,}."
        )
        made.append(Bench(job, sizes, work, python))
    return made


def main() -> int:
    args, began = arguments(), time.perf_counter()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        corpora, matmul = benches(args, work), submit(Job("torch", "matmul", args.device), work)
        print(f"- {matmul.note}{'' if args.alone else ' Peers: ' + ', '.join(PEERS) + '.'}\n", flush=True)
        print(table.HEADER, flush=True)
        for row in args.only or (CPU_ROWS if args.device == "cpu" else GPU_ROWS):
            for bench in corpora:
                if comparison := ROWS[row](bench):
                    print(table.lines(comparison, bench.base.corpus.name, matmul.speed), flush=True)
    print(f"Done in {(time.perf_counter() - began) / 60:.1f} min.", file=sys.stderr)
    return int(any(bench.failures for bench in corpora))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (UserError, Failed) as error:
        sys.exit(str(error))
