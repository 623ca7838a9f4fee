"""`asrkit train`."""

import argparse
import os
from typing import Any


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "train",
        help="train a model, build its LM, tune it and print the test CER",
        epilog="examples: asrkit train recipe=demo; asrkit train data.train=train.jsonl train.epochs=20. "
        "Groups: recipe, model, objective, optim, augment. --cfg lists every key.",
    )
    parser.add_argument(
        "words", nargs="*", metavar="key=value", help="recipe=NAME|FILE.yaml, groups and keys"
    )
    parser.add_argument("-m", "--multirun", action="store_true", help="run every combination of key=a,b,c")
    parser.add_argument(
        "-c", "--cfg", "--print-config", action="store_true", help="print the config and stop"
    )
    parser.set_defaults(run=_train, after_interrupt="; the same command resumes from the last checkpoint")


def _jobs(words: list[str]) -> list[list[str]]:
    """A sweep's runs. Under one run_dir, each gets a folder named after the values that vary."""
    from asrkit.config.compose import compose
    from asrkit.config.overrides import default_name, sweep

    jobs = sweep(words)
    for job in list(jobs):
        if run_dir := compose(job).run_dir:
            varying = [word for word in job if not all(word in other for other in jobs)]
            jobs[jobs.index(job)] = [*job, f"run_dir={os.path.join(run_dir, default_name(varying))}"]
    return jobs


def _train(args: argparse.Namespace) -> None:
    from asrkit.config.compose import compose, to_yaml

    words = [word for word in args.words if not (args.cfg and word == "job")]  # Hydra's `--cfg job`
    jobs = _jobs(words) if args.multirun else [words]
    configs = [compose(job) for job in jobs]
    if args.cfg:
        print("---\n".join(map(to_yaml, configs)), end="")
        return
    from asrkit.training.run import check, train

    for job in jobs[1:]:  # A mistake in the last run of a sweep should not wait for the others.
        check(job)
    for job in jobs:
        print(train(job), flush=True)
