"""`asrkit score`."""

import argparse
import json
from typing import Any

import asrkit


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("score", help="error rates of one transcript file against another")
    parser.add_argument("ref", metavar="REF", help="a manifest, or `id text` lines")
    parser.add_argument("hyp", metavar="HYP", help="likewise")
    parser.add_argument("words", nargs="*", metavar="key=value", help="score.* and text.* keys")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_score)


def show(result: Any, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), ensure_ascii=False) if as_json else result)


def _score(args: argparse.Namespace) -> None:
    from asrkit.scoring import read_transcripts

    show(asrkit.score(read_transcripts(args.ref), read_transcripts(args.hyp), args.words), args.json)
