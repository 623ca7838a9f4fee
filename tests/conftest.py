import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests, and the commands that they start, out of the user's cache."""
    os.environ["ASRKIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    from tones import write_corpus

    return write_corpus(tmp_path_factory.mktemp("tones"))


@pytest.fixture(scope="session")
def stored():
    """A model like `trained`'s, whose transcripts and times do not vary with the machine or the defaults."""
    return Path(__file__).parent / "data/format1"


@pytest.fixture(scope="session")
def trained(corpus, tmp_path_factory):
    """A finished run with three heads and a tag. Tests that change it work on a copy."""
    from tones import SMALL

    import asrkit

    settings = [
        "train.steps=300",
        "optim.lr=6e-3",
        "augment=none",
        "model.dropout=0.1",
        "train.diagnose_every=100",
        "objective.tag.field=event",
    ]
    return asrkit.train(
        [f"data.root={corpus}", f"run_dir={tmp_path_factory.mktemp('run')}", *SMALL, *settings]
    )


@pytest.fixture
def cli(capsys):
    """Run the command line in this process, for (exit status, output, error output)."""
    from asrkit.cli import main

    def run(*words):
        capsys.readouterr()
        return main([str(word) for word in words]), *capsys.readouterr()

    return run
