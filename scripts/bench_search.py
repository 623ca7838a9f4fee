"""CTC search with an n-gram LM, on one thread: asrkit against flashlight-text + KenLM and pyctcdecode.

    python scripts/bench_search.py MODEL DEV TEST LM.arpa

The peers are not asrkit's dependencies: pip install flashlight-text kenlm pygtrie, and pyctcdecode with
--no-deps. Everything is tuned on DEV and measured on TEST. flashlight gets its best weights, then the
narrowest search within 1% (relative) of its best CER; asrkit gets the narrowest that meets the same bar.
Both also run a fixed ladder of widths, with their tuned weights, which gives the speed at equal error: each
flashlight row is compared with asrkit's quickest row that is no worse, and the least ratio is reported.
The peers need a plain ARPA file in the model's letter case, such as `asrkit lm train` writes.
"""

import argparse
import itertools
import logging
import math
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import asrkit
from asrkit.data.dataset import load_dataset
from asrkit.decode.beam import PRUNING, Pruning
from asrkit.decode.ctc import ctc_search
from asrkit.decode.fusion import Fusion
from asrkit.decode.spelling import is_unspaced
from asrkit.lm import load_lm
from asrkit.scoring import score
from asrkit.text import SPACE

UTTERANCES = 400  # the most that are used of each set
TUNING_SECONDS = 15  # for each stage; a stage that runs out says so
WEIGHTS = {
    "lm_weight": [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1.0, 1.5, 2.0],
    "bonus": [-2, -1, 0, 0.5, 1, 1.5, 2, 3, 4, 6],
}
WIDTHS = {  # from wide to narrow
    "blank": [1.0, 0.999, 0.99, 0.95, 0.9, 0.8, 0.6],
    "margin": [20, 14, 10, 8, 6, 4, 3, 2],
    "tokens": [32, 24, 16, 12, 8, 6, 4, 3, 2],
    "beam": [32, 24, 16, 10, 8, 6, 4, 3, 2, 1],
}
START = {"lm_weight": 0.4, "bonus": 1, "blank": 0.99, "margin": 10, "tokens": 16, "beam": 10}
LADDER = [
    (0.6, 2, 2, 2),
    (0.8, 3, 3, 4),
    (0.9, 4, 4, 6),
    (0.95, 5, 8, 10),
    (0.99, 6, 16, 16),
    (0.99, 8, 32, 32),
]


@dataclass
class Posteriors:
    rows: torch.Tensor
    lengths: torch.Tensor
    texts: list[str]

    def each(self):
        return [part.numpy() for part in self.rows.split(self.lengths.tolist())]


@torch.inference_mode()
def encode(recognizer, path):
    dataset, parts, texts = load_dataset([path]), [], []
    chosen = set(np.random.default_rng(0).permutation(len(dataset))[:UTTERANCES].tolist())
    for batch in recognizer.encode(dataset):
        for index, rows in zip(
            batch.indices, batch.ctc.split(batch.frames.layout.lengths.tolist()), strict=True
        ):
            if int(index) in chosen:
                parts.append(rows.float().cpu())
                texts.append(dataset[int(index)].text)
    return Posteriors(torch.cat(parts), torch.tensor([len(part) for part in parts]), texts)


def timed(function):
    start = time.process_time()
    return function(), time.process_time() - start


class Ours:
    def __init__(self, tokenizer, fusion):
        self.tokenizer, self.fusion = tokenizer, fusion

    def __call__(self, data, lm_weight, bonus, beam, margin=None, tokens=None, blank=None):
        fusion = self.fusion.weighted(lm_weight, bonus)
        pruning = Pruning(tokens, min(margin, PRUNING.token_margin), margin, blank) if margin else PRUNING
        found, seconds = timed(lambda: ctc_search(data.rows, data.lengths, fusion, beam, pruning=pruning))
        return [self.tokenizer.decode(best.tokens) for [best] in found], seconds


class Flashlight:
    """Only its own calls are timed: not the blank filter, nor collapsing its path into tokens."""

    def __init__(self, tokenizer, path, words):
        from flashlight.lib.text import decoder
        from flashlight.lib.text.decoder.kenlm import KenLM
        from flashlight.lib.text.dictionary import Dictionary

        self.api, self.tokenizer, self.words = decoder, tokenizer, words
        self.space = tokenizer.tokens.index(SPACE)
        self.lm = KenLM(str(path), Dictionary(words or tokenizer.tokens))
        self.spaces = bool(words) and not tokenizer.piece_model
        self.trie = decoder.Trie(len(tokenizer), self.space)
        for index, word in enumerate(words):
            if (spelling := tokenizer.encode(word)) and 1 not in spelling:
                spelling += [self.space] * (self.spaces and not is_unspaced(word))
                self.trie.insert(spelling, index, self.lm.score(self.lm.start(True), index)[1])
        self.trie.smear(decoder.SmearingMode.MAX)

    def __call__(self, data, lm_weight, bonus, beam, margin, tokens, blank):
        api, weight = self.api, lm_weight * math.log(10)  # it leaves KenLM's scores in log10
        if self.words:
            options = (beam, tokens, margin, weight, bonus, -math.inf, 0, True, api.CriterionType.CTC)
            decoder = api.LexiconDecoder(
                api.LexiconDecoderOptions(*options), self.trie, self.lm, self.space, 0, -1, [], False
            )
        else:
            options = api.LexiconFreeDecoderOptions(
                beam, tokens, margin, weight, 0, True, api.CriterionType.CTC
            )
            decoder = api.LexiconFreeDecoder(options, self.lm, self.space, 0, [])
        inputs = [self.prepare(rows, bonus, blank) for rows in data.each()]
        calls = [(rows.ctypes.data, *rows.shape) for rows in inputs]
        paths, seconds = timed(lambda: [self.best_path(decoder, call) for call in calls])
        return [self.tokenizer.decode(t for t, _ in itertools.groupby(path[1:-1])) for path in paths], seconds

    @staticmethod
    def best_path(decoder, call):
        decoder.decode_begin()
        decoder.decode_step(*call)
        decoder.decode_end()
        return decoder.get_best_hypothesis(0).tokens

    def prepare(self, rows, bonus, blank):
        """Keep one frame of each run of sure blanks, since it may part two equal tokens."""
        sure = rows[:, 0] > math.log(blank)
        rows = rows[~(sure & np.append(True, sure[:-1]))]
        if not self.words:  # this decoder has no token bonus, but a penalty on blanks does much the same
            rows[:, 0] -= bonus
        elif self.spaces:  # its lexicon ends the last word, like any other, with a boundary
            last = np.full((1, rows.shape[1]), -30, np.float32)
            last[0, [0, self.space]] = 0
            rows = np.concatenate([rows, last])
        return rows


class Pyctcdecode:
    """It scores only words, so under a token LM each token is made a word."""

    def __init__(self, tokenizer, path, word_level):
        from pyctcdecode import build_ctcdecoder

        logging.getLogger("pyctcdecode").setLevel(logging.ERROR)
        self.tokenizer, self.word_level, tokens = tokenizer, word_level, tokenizer.tokens[1:]
        if not word_level:
            labels = [SPACE + token.replace(SPACE, "␣") for token in tokens]
        elif tokenizer.piece_model or any(map(is_unspaced, tokens)):
            labels = [SPACE + token if is_unspaced(token) else token for token in tokens]
        else:
            labels = [token.replace(SPACE, " ") for token in tokens]
        text = path.read_text(encoding="utf-8").replace(SPACE, "␣")
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "lm.arpa")
            copy.write_text(text, encoding="utf-8")
            self.decoder = build_ctcdecoder(["", *labels], str(copy))

    def __call__(self, data, lm_weight, bonus, beam):
        self.decoder.reset_params(alpha=lm_weight, beta=float(bonus))
        inputs = data.each()
        texts, seconds = timed(lambda: [self.decoder.decode(rows, beam_width=beam) for rows in inputs])
        return texts if self.word_level else [t.replace(" ", "").replace("␣", " ") for t in texts], seconds


class Tuner:
    """Coordinate descent on one system's settings, by their errors on DEV."""

    def __init__(self, system, dev):
        self.system, self.dev, self.seen = system, dev, {}

    def cer(self, setting):
        key = tuple(setting.items())
        if key not in self.seen:
            texts, _ = self.system(self.dev, **setting)
            self.seen[key] = score(
                self.dev.texts, texts, normalizer=self.system.tokenizer.normalizer
            ).cer.rate
        return self.seen[key]

    def descend(self, setting, grids, directions, better):
        """Move one setting at a time, by one place on its grid or else two, while `better` approves."""
        deadline, moved = time.process_time() + TUNING_SECONDS, True
        while moved:
            moved = False
            for name, grid in grids.items():
                for place in (grid.index(setting[name]) + direction for direction in directions):
                    if time.process_time() > deadline:
                        print(f"{type(self.system).__name__}: out of time while tuning {', '.join(grids)}")
                        return setting
                    if 0 <= place < len(grid) and better(trial := setting | {name: grid[place]}, setting):
                        setting, moved = trial, True
                        break
        return setting

    def most_accurate(self):
        """The best weights; then a wider search for as long as each step gains 0.5% (relative)."""
        tuned = self.descend(START, WEIGHTS, (1, -1, 2, -2), lambda new, old: self.cer(new) < self.cer(old))
        return self.descend(tuned, WIDTHS, (-1,), lambda new, old: self.cer(new) < 0.995 * self.cer(old))

    def narrowest(self, setting, cer):
        """The narrowest search within 1% (relative) of `cer`, or of `setting`'s if that is higher."""
        limit = 1.01 * max(cer, self.cer(setting))
        return self.descend(setting, WIDTHS, (1, 2), lambda new, _: self.cer(new) <= limit)


def compare(tokenizer, dev, test, path):
    torch.set_num_threads(1)
    lm = load_lm(path)
    fusion = Fusion.build(tokenizer, lm)
    ours = Tuner(Ours(tokenizer, fusion), dev)
    theirs = Tuner(Flashlight(tokenizer, path, lm.words if fusion.word_level else []), dev)
    ours.cer(START)  # compiles
    their_best, our_best = theirs.most_accurate(), ours.most_accurate()
    their_fast = theirs.narrowest(their_best, theirs.cer(their_best))
    default = {"lm_weight": our_best["lm_weight"], "bonus": our_best["bonus"], "beam": 10}
    runs = [
        ("asrkit, no LM", ours.system, {"lm_weight": 0, "bonus": 0, "beam": 10}),
        ("asrkit, default pruning", ours.system, default),
        ("asrkit, tuned", ours.system, ours.narrowest(our_best, theirs.cer(their_best))),
        ("asrkit, flashlight's widths", ours.system, our_best | {name: their_fast[name] for name in WIDTHS}),
        ("flashlight, tuned", theirs.system, their_fast),
        ("flashlight, most accurate", theirs.system, their_best),
        ("pyctcdecode, asrkit's weights", Pyctcdecode(tokenizer, path, fusion.word_level), default),
    ]
    for widths in (dict(zip(WIDTHS, rung, strict=True)) for rung in LADDER):
        runs.append(("asrkit, ladder", ours.system, our_best | widths))
        runs.append(("flashlight, ladder", theirs.system, their_best | widths))
    measured = defaultdict(list)
    print(f"{len(test.texts)} test utterances, {len(test.rows):,} frames, {len(tokenizer):,} tokens")
    print(f"{'':30} {'CER %':>6} {'ms':>9}  settings")
    for name, system, setting in runs:
        texts, seconds = system(test, **setting)
        seconds = min([seconds, *(system(test, **setting)[1] for _ in range(4 if seconds < 1 else 0))])
        cer = score(test.texts, texts, normalizer=tokenizer.normalizer).cer.rate
        print(f"{name:30} {100 * cer:6.2f} {1000 * seconds:9.2f} ", *(f"{k}={v}" for k, v in setting.items()))
        measured[type(system)].append((cer, seconds))
    for peer in (Flashlight, Pyctcdecode):
        ratios = [
            seconds / min((own for own_cer, own in measured[Ours] if own_cer <= cer), default=math.inf)
            for cer, seconds in measured[peer]
        ]
        print(f"at equal or lower error, against {peer.__name__}: {min(ratios):.1f}x to {max(ratios):.1f}x")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("model", "dev", "test", "lm"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    recognizer = asrkit.load(args.model)
    compare(recognizer.tokenizer, encode(recognizer, args.dev), encode(recognizer, args.test), args.lm)


if __name__ == "__main__":
    main()
