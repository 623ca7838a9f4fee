"""Finding and loading a run's train, dev and test sets."""

from dataclasses import dataclass
from hashlib import sha256
from itertools import chain
from pathlib import Path

from asrkit.config.schema import DataConfig
from asrkit.data.corpora import corpus_splits, split_file
from asrkit.data.dataset import Dataset, load_dataset
from asrkit.data.split import hold_out
from asrkit.decode.evaluation import load_scored
from asrkit.errors import UserError

HEARD = 2000  # utterances of each set whose samples go into the fingerprint


@dataclass(frozen=True)
class Corpora:
    names: list[str]  # of the training corpora
    train: Dataset
    dev: Dataset
    test: Dataset | None
    held_out: bool

    def overlap(self) -> int:
        """How many dev and test utterances are the very audio of a training utterance."""
        scored = {(one.audio, one.start, one.channel) for one in chain(self.dev, self.test or ())}
        return len({key for one in self.train if (key := (one.audio, one.start, one.channel)) in scored})

    def fingerprint(self) -> str:
        """Of the content, so that a corpus may be moved: all labels and lengths, and some audio."""
        digest = sha256()
        for dataset in filter(None, (self.train, self.dev, self.test)):
            digest.update(dataset.samples.tobytes())
            for one in dataset:
                digest.update(
                    repr((one.id, one.text, one.start, one.speaker, sorted(one.tags.items()))).encode()
                )
            for index in range(0, len(dataset), len(dataset) // HEARD + 1):
                digest.update(dataset.audio(index, int(dataset.samples[index]) // 2, 400).tobytes())
        return digest.hexdigest()


def _paths(config: DataConfig) -> dict[str, list[Path]]:
    root = Path(config.root) if config.root else None
    if config.download and not (root or config.train):
        from asrkit.data.an4 import download

        root = download(config.download)
    known = corpus_splits(root) if root else {}
    paths = {}
    for split in ("train", "dev", "test"):
        given = [split_file(path, split) for path in getattr(config, split)]
        paths[split] = given or ([known[split]] if split in known else [])
    if not paths["train"]:
        raise UserError("no training data; set data.train=MANIFEST or data.root=FOLDER, or try recipe=demo")
    return paths


def load_corpora(config: DataConfig, seed: int) -> Corpora:
    paths = _paths(config)
    train = load_dataset(paths["train"])
    if paths["dev"]:
        dev = load_scored(paths["dev"])
    else:
        train, dev = map(train.subset, hold_out(train, seed))
    test = load_scored(paths["test"]) if paths["test"] else None
    return Corpora([str(path) for path in paths["train"]], train, dev, test, not paths["dev"])
