"""Audio through the encoder, in batches, ready for any search."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from asrkit.data.audio import SAMPLE_RATE
from asrkit.data.frames import HOP
from asrkit.data.plan import cut
from asrkit.decode.hypothesis import Hypothesis
from asrkit.decode.settings import Search
from asrkit.model.ctc_head import ctc_clock, ctc_greedy
from asrkit.model.layout import Packed
from asrkit.model.network import Network
from asrkit.model.paraformer_head import paraformer_greedy

if TYPE_CHECKING:
    from asrkit.decode.fusion import Fusion

SORTED_SECONDS = 1800  # Audio is held and sorted by length this much at a time.
PAUSE = 20  # hops


def pieces(wave: np.ndarray, seconds: float) -> Iterator[np.ndarray]:
    """A recording over twice `seconds` long, cut at its quietest moments into pieces no longer than that.

    A model hears nothing well that is much longer than its training utterances, and attention's cost
    would grow with the square of the length.
    """
    size = int(max(seconds, 5) * SAMPLE_RATE) // HOP * HOP
    if len(wave) > 2 * size:
        while len(wave) > size:
            first = size // HOP // 3
            energy = np.square(wave[first * HOP : size]).reshape(-1, HOP).sum(1)
            end = (first + int(np.convolve(energy, np.hanning(PAUSE), "valid").argmin()) + PAUSE // 2) * HOP
            yield wave[:end]
            wave = wave[end:]
    yield wave


@dataclass
class Encoded:
    network: Network
    indices: list[int]  # of the recordings; a long one comes as several pieces
    pieces: list[int]
    encoder_frames: Packed

    @cached_property
    def ctc(self) -> Tensor:
        return self.network.ctc(self.encoder_frames.values)

    @cached_property
    def frames(self) -> Packed:
        """As the attention head reads them."""
        values, layout = self.encoder_frames.values, self.encoder_frames.layout
        return Packed(
            values, layout, ctc_clock(self.ctc, layout) if "ctc" in self.network.spec.heads else None
        )

    @cached_property
    def paraformer(self) -> Packed:
        return self.network.paraformer.infer(self.encoder_frames)

    @torch.inference_mode()
    def tags(self) -> dict[str, np.ndarray]:
        heads = self.network.tag_heads
        return {field: head.probabilities(self.encoder_frames).cpu().numpy() for field, head in heads.items()}

    @torch.inference_mode()
    def search(self, search: Search, fusion: "Fusion | None" = None) -> list[list[Hypothesis]]:
        """Each piece's n-best list. Greedy decoding needs no fusion, and gives no scores."""
        if search.greedy:
            return [[Hypothesis(tuple(tokens), 0.0)] for tokens in self._greedy(search.method)]
        assert fusion is not None
        fusion = fusion.weighted(search.lm_weight, search.bonus, search.hotword_weight)
        sizes = search.beam, search.nbest
        # Each search is imported when it is needed, since greedy decoding can do without numba's start-up.
        if search.method == "ctc":
            from asrkit.decode.ctc import ctc_search

            return ctc_search(self.ctc, self.encoder_frames.layout.lengths, fusion, *sizes)
        if search.method == "paraformer":
            from asrkit.decode.paraformer import paraformer_search

            return paraformer_search(self.paraformer.values, self.paraformer.layout.lengths, fusion, *sizes)
        if search.method == "rescore":
            from asrkit.decode.rescore import rescore

            return rescore(self.network.attention, self.frames, self.ctc, fusion, *sizes, search.ctc_weight)
        from asrkit.decode.attention import attention_search

        ctc = self.ctc if "ctc" in self.network.spec.heads else None
        return attention_search(self.network.attention, self.frames, ctc, fusion, *sizes, search.ctc_weight)

    def _greedy(self, method: str) -> list[list[int]]:
        if method == "attention":
            return self.network.attention.greedy(self.frames)
        if method == "paraformer":
            return paraformer_greedy(self.paraformer)
        return ctc_greedy(self.ctc, self.encoder_frames.layout)


def encode(network: Network, waves: Iterable[np.ndarray], batch_seconds: float) -> Iterator[Encoded]:
    held: list[tuple[int, int, np.ndarray]] = []
    samples = 0
    for index, wave in enumerate(waves):
        held += [(index, *piece) for piece in enumerate(pieces(wave, network.spec.longest_seconds))]
        if (samples := samples + len(wave)) > SORTED_SECONDS * SAMPLE_RATE:
            yield from _encode(network, held, batch_seconds)
            held, samples = [], 0
    if held:
        yield from _encode(network, held, batch_seconds)


@torch.inference_mode()
def _encode(
    network: Network, held: list[tuple[int, int, np.ndarray]], batch_seconds: float
) -> Iterator[Encoded]:
    for rows in cut(np.array([len(wave) / SAMPLE_RATE for *_, wave in held]), batch_seconds):
        indices, numbers, waves = zip(*(held[row] for row in rows), strict=True)
        features = network.features(waves)
        frames = network.encoder(Packed(network.features.normalise(features.values), features.layout))[-1]
        yield Encoded(network, list(indices), list(numbers), frames)
