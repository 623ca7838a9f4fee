"""Choosing the method, LM weight and bonus on a dev set."""

import filecmp
import functools
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from asrkit import ranks
from asrkit.config.schema import InferenceConfig
from asrkit.data.corpora import find_sets
from asrkit.data.dataset import Dataset
from asrkit.decode.encoded import encode
from asrkit.decode.evaluation import load_scored, sample, waves
from asrkit.decode.recognizer import build_fusion
from asrkit.decode.settings import CTC_WEIGHT, Search, Tuned, check_tunable, check_weighable, lm_path, methods
from asrkit.decode.transcript import Collector
from asrkit.errors import UserError
from asrkit.files import replacing
from asrkit.model.device import choose_device
from asrkit.model.folder import load_model
from asrkit.model.network import Network
from asrkit.scoring import score
from asrkit.text import Tokenizer

TUNING_SECONDS = 1800  # The posteriors of this much audio stay in memory.
LM_WEIGHTS = (0.0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0, 1.3, 1.7)
BONUSES = (-2.0, -1.0, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0)
Point = tuple[float, float]


@dataclass(frozen=True)
class Tuning:
    tuned: Tuned
    cer: dict[str, float]  # on the dev set, for each method

    def __str__(self) -> str:
        return "\n".join(
            f"{'*' if method == self.tuned.method else ' '} dev CER {self.cer[method]:6.2%}  {search}"
            for method, search in self.tuned.searches.items()
        )


def climb(
    cer: Callable[[Point], float], weights: tuple[float, ...], bonuses: tuple[float, ...], start: Point
) -> Point:
    """The lowest point found by walking downhill on the grid, or its plain corner if that is lower still.

    A heavier LM wants a larger bonus, so that diagonal is a step too. A dev set gives level stretches, so
    the walk looks two steps ahead before it stops.
    """

    def nearest(point: Point) -> tuple[int, int]:
        row, column = (
            min(axis, key=lambda one: abs(one - x)) for axis, x in zip((weights, bonuses), point, strict=True)
        )
        return weights.index(row), bonuses.index(column)

    def height(cell: tuple[int, int]) -> float:
        inside = 0 <= cell[0] < len(weights) and 0 <= cell[1] < len(bonuses)
        return cer((weights[cell[0]], bonuses[cell[1]])) if inside else float("inf")

    here, reach = nearest(start), 1
    while reach <= 2:
        steps = ((1, 1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1))
        around = ((here[0] + reach * down, here[1] + reach * across) for down, across in steps)
        lower = next((cell for cell in around if height(cell) < height(here)), None)
        here, reach = (lower, 1) if lower else (here, reach + 1)
    row, column = min(here, nearest((0.0, 0.0)), key=height)
    return weights[row], bonuses[column]


def _judge(
    network: Network, tokenizer: Tokenizer, dev: Dataset, config: InferenceConfig, lm: Path | None
) -> Callable[[Search], float]:
    """A search's CER on the dev set. Each rank encodes its share once, and all get the same figures."""
    dev = sample(dev.subset(dev.samples > 0), TUNING_SECONDS)
    share, references = dev.subset(ranks.mine(len(dev))), [one.text for one in dev]
    with ranks.apart():
        fusion = build_fusion(tokenizer, lm, None, config.data.encoding)
        batches = list(encode(network, waves(share), config.decode.batch_seconds))

    @functools.cache
    def cer(search: Search) -> float:
        found = Collector(tokenizer)
        with ranks.apart():
            for batch in batches:
                found.add(batch, batch.search(search, fusion))
        texts = ranks.in_order(ranks.gather(found.texts()))
        return score(references, texts, config.score, tokenizer.normalizer).cer.rate

    return cer


def tune(
    folder: Path, network: Network, tokenizer: Tokenizer, dev: Dataset, config: InferenceConfig
) -> Tuning:
    """Search whatever `config.decode` leaves open, and store the best in the model folder with its LM."""
    decode, before = config.decode, Tuned.load(folder)
    if not (wanted := methods(network.spec.heads, decode.method)):
        raise UserError(f"{folder}: the model has only tag heads, so there is nothing to tune")
    lm = lm_path(decode, before, folder)
    check_weighable(decode, lm is not None)
    cer = _judge(network, tokenizer, dev, config, lm)

    def best(method: str, start: Point) -> Search:
        ctc_weight = CTC_WEIGHT if decode.ctc_weight is None else decode.ctc_weight
        plain = Search(method, decode.beam or Search.beam, ctc_weight=ctc_weight)
        weights = (decode.lm_weight,) if decode.lm_weight is not None else LM_WEIGHTS if lm else (0.0,)
        # All of a Paraformer's hypotheses have the same length.
        bonuses = (
            (decode.bonus,) if decode.bonus is not None else (0.0,) if method == "paraformer" else BONUSES
        )
        weight, bonus = climb(
            lambda at: cer(replace(plain, lm_weight=at[0], bonus=at[1])), weights, bonuses, start
        )
        return replace(plain, lm_weight=weight, bonus=bonus)

    searches: dict[str, Search] = {}
    for method in wanted:  # CTC is the quickest to try, and shows the others where to start.
        guide = searches.get("ctc")
        searches[method] = best(method, (guide.lm_weight, guide.bonus) if guide else (0.3, 0.5))
    stored = ranks.first(lambda: _store_lm(lm, folder) if lm else before.lm)
    kept = before.searches if stored == before.lm else {}
    tuned = Tuned(
        min(searches, key=lambda method: cer(searches[method])),
        stored,
        kept | searches,
        config.score.count_spaces,
    )
    ranks.first(lambda: tuned.save(folder))
    return Tuning(replace(tuned, searches=searches), {method: cer(one) for method, one in searches.items()})


def tune_on(folder: Path, data: str | os.PathLike[str], config: InferenceConfig) -> Tuning:
    check_tunable(config.decode)
    dev = load_scored(find_sets(data, "dev", config.data), config.data)
    return tune(folder, *load_model(folder, choose_device(config.device)), dev, config)


def _store_lm(lm: Path, folder: Path) -> str:
    """The LM's name in the folder. It is copied in beside any other, so that no LM is ever lost."""
    if lm.resolve().parent == folder.resolve():
        return lm.resolve().name
    target, number = folder / lm.name, 1
    while target.exists() and not filecmp.cmp(lm, target, shallow=False):
        target = folder / f"{(number := number + 1)}-{lm.name}"
    if not target.exists():
        with replacing(target) as scratch:
            shutil.copyfile(lm, scratch)
    return target.name
