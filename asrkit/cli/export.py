"""`asrkit export`."""

import argparse
from typing import Any

import asrkit


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("export", help="write a model as ONNX, with an example that runs it")
    parser.add_argument("model", metavar="MODEL", help="a model folder, a run folder or a hub name")
    parser.add_argument("-o", "--output", metavar="FOLDER", required=True, help="a new or empty folder")
    parser.add_argument("--int8", action="store_true", help="quantise the weights")
    parser.set_defaults(run=_export)


def _export(args: argparse.Namespace) -> None:
    folder = asrkit.export(args.model, args.output, args.int8)
    print(f"Wrote {folder}. To try it: python {folder / 'transcribe.py'} AUDIO.wav")
