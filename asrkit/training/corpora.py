"""Finding and loading a run's train, dev and test sets."""

from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from asrkit.config.schema import DataConfig
from asrkit.data.corpora import corpus_splits, split_file
from asrkit.data.dataset import Dataset, load_dataset
from asrkit.data.split import hold_out
from asrkit.errors import UserError


@dataclass(frozen=True)
class Corpora:
    names: list[str]  # of the training corpora
    train: Dataset
    dev: Dataset
    test: Dataset | None
    held_out: bool

    def fingerprint(self) -> str:
        digest = sha256()
        for dataset in filter(None, (self.train, self.dev, self.test)):
            digest.update(dataset.samples.tobytes())
            for one in dataset:
                digest.update(repr((one.id, one.text, one.speaker, sorted(one.tags.items()))).encode())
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
        dev = load_dataset(paths["dev"])
    else:
        train, dev = map(train.subset, hold_out(train, seed))
    test = load_dataset(paths["test"]) if paths["test"] else None
    return Corpora([str(path) for path in paths["train"]], train, dev, test, not paths["dev"])
