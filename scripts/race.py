"""Dev error against training time: asrkit beside a small ESPnet Conformer.

    python scripts/race.py train RUN PRESET [key=value ...]    train ESPnet as long as RUN was trained
    python scripts/race.py plot RUN... -o race.svg             one panel for each run; needs matplotlib

RUN is a finished run with a CTC head. ESPnet gets its utterances, tokens and scoring, and writes
RUN/espnet.jsonl as it goes. Both sides are judged by greedy CTC. Give them the same idle cores.

Doubts are settled in ESPnet's favour. Its features, at three speeds, are made before its clock starts, and
the clock stops for averaging and decoding, while asrkit's runs through all of that. It has fused AdamW,
asrkit's allocator setting, and a learning rate that reaches zero as the time runs out. Its points, like
asrkit's, are of averaged weights. racing/settings.py holds the keys and the presets.
"""

import argparse
import os
import sys
from pathlib import Path

from benchmark.environment import OFFLINE, peers_python
from benchmark.process import Failed
from racing.settings import PRESETS, choose

from asrkit.errors import UserError
from asrkit.files import cache_dir


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    train, plot = commands.add_parser("train"), commands.add_parser("plot")
    train.add_argument("run", type=Path)
    train.add_argument("preset", choices=PRESETS)
    train.add_argument("settings", nargs="*", metavar="key=value")
    train.add_argument("--peers", type=Path, metavar="DIR", help="their environment; made if it is not there")
    train.add_argument("--dev-only", action="store_true", help="leave the test set alone, as when tuning")
    plot.add_argument("runs", type=Path, nargs="+", metavar="RUN")
    plot.add_argument("-o", "--output", type=Path, required=True, help="an .svg or .png file")
    plot.add_argument("--titles", nargs="+", help="one for each run; by default its folder's name")
    return parser.parse_args()


def train(args: argparse.Namespace) -> None:
    """Start again in the peers' environment, with this checkout's asrkit, unless this is it."""
    settings = choose(args.preset, args.settings)
    folder = (args.peers or cache_dir("peers")).absolute()
    python = peers_python(folder)
    if not folder.samefile(sys.prefix):
        checkout = {"PYTHONPATH": str(Path(__file__).resolve().parents[1])}
        os.execve(python, [python, *sys.argv], os.environ | OFFLINE | checkout)
    from racing.attempt import attempt

    attempt(args.run, settings, args.dev_only)


def plot(args: argparse.Namespace) -> None:
    from racing.chart import draw

    titles = args.titles or [run.resolve().name for run in args.runs]
    if len(titles) != len(args.runs):
        raise UserError(f"{len(titles)} titles for {len(args.runs)} runs; give one for each")
    draw(args.runs, titles, args.output)


if __name__ == "__main__":
    try:
        given = arguments()
        (train if given.command == "train" else plot)(given)
    except (UserError, Failed) as error:
        sys.exit(str(error))
