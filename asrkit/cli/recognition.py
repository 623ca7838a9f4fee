"""`asrkit evaluate` and `tune`."""

import argparse
from typing import Any

import asrkit
from asrkit.cli.score import show

KEYS = "decode.*, score.* and device"


def add_parser(commands: Any) -> None:
    def command(name: str, summary: str, run: Any, data: str | None) -> argparse.ArgumentParser:
        parser = commands.add_parser(name, help=summary)
        parser.add_argument("model", metavar="MODEL", help="a model folder or a run folder")
        if data:
            parser.add_argument(
                "data", metavar="DATA", help=f"a manifest, or a corpus folder for its {data} split"
            )
            parser.add_argument("words", nargs="*", metavar="key=value", help=KEYS)
        parser.set_defaults(run=run)
        return parser

    evaluate = command("evaluate", "the error rates of a model on a corpus", _evaluate, "test")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    command("tune", "choose and store the method, LM weight and bonus", _tune, "dev")


def _evaluate(args: argparse.Namespace) -> None:
    show(asrkit.load(args.model, args.words).evaluate(args.data), args.json)


def _tune(args: argparse.Namespace) -> None:
    print(asrkit.tune(args.model, args.data, args.words))
