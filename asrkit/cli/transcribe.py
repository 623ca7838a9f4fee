"""`asrkit transcribe`."""

import argparse
import json
import os
import re
import sys
from dataclasses import asdict
from typing import Any

import asrkit
from asrkit.errors import UserError

FILES_AT_ONCE = 500  # Results appear this many files at a time.


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("transcribe", help="turn audio files into text")
    parser.add_argument("model", metavar="MODEL", help="a model folder or a run folder")
    parser.add_argument(
        "words", nargs="+", metavar="AUDIO", help="files or folders, and key=value for decode.* and device"
    )
    parser.add_argument(
        "--format", choices=("txt", "json"), default="txt", help="one line a file, either way"
    )
    parser.set_defaults(run=_transcribe)


def _transcribe(args: argparse.Namespace) -> None:
    from asrkit.data.audio import audio_files

    overrides, files, any_folder = [], [], any(map(os.path.isdir, args.words))
    for word in args.words:
        if os.path.isdir(word):
            files += [str(path) for path in audio_files(word)]
        elif re.match(r"[+~]*[\w.]+=", word) and not os.path.exists(word):
            overrides.append(word)
        else:
            files.append(word)
    if not files:
        raise UserError("no audio; give files, or a folder that holds some")
    recognizer, failures = asrkit.load(args.model, overrides), 0
    for first in range(0, len(files), FILES_AT_ONCE):
        some = files[first : first + FILES_AT_ONCE]
        for file, result in zip(some, recognizer.recognize(some, keep_going=True), strict=True):
            if result.error:
                print(f"asrkit: error: {result.error}", file=sys.stderr)
                failures += 1
            if args.format == "json":
                print(json.dumps({"audio": file, **asdict(result)}, ensure_ascii=False))
            else:
                print(f"{file}\t{result.text}" if any_folder else result.text)
    if failures:
        raise UserError(f"{failures} of {len(files)} files could not be read; their lines are empty")
