"""What a network makes of a micro-batch, each part computed when a term first asks for it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from torch import Tensor

from asrkit.config.schema import AugmentConfig
from asrkit.data.audio import SAMPLE_RATE
from asrkit.data.batch import Batch
from asrkit.data.frames import HOP, WINDOW
from asrkit.model.augment import mask, perturbed_features
from asrkit.model.ctc_head import ctc_clock
from asrkit.model.layout import Layout, Packed, pack_tokens
from asrkit.model.network import Network
from asrkit.text import BLANK


class Outputs:
    def __init__(
        self, network: Network, batch: Batch, augment: AugmentConfig, progress: float, view: int = 0
    ):
        self.network, self.batch, self.augment, self.progress, self.view = (
            network,
            batch,
            augment,
            progress,
            view,
        )
        self._embeddings: dict[str, Tensor] = {}

    @cached_property
    def features(self) -> Packed:
        """Normalised log-mel frames, before masking."""
        return perturbed_features(self.network.features, self.batch, self.augment)

    @cached_property
    def layers(self) -> list[Packed]:
        """The encoder's frames after the stem (index 0) and after each layer."""
        return self.network.encoder(mask(self.features, self.batch, self.augment, self.progress, self.view))

    @property
    def frames(self) -> Packed:
        return self.layers[-1]

    @property
    def layout(self) -> Layout:
        return self.frames.layout

    @cached_property
    def times(self) -> list[Tensor]:
        """For each utterance, its frames' centres in seconds of the recording, whatever the speed change."""
        stride = self.network.spec.shape.subsampling
        hops = [(np.arange(one.frames) + 0.5) * stride * one.tempo for one in self.batch]
        return [self.layout.put(((hop * HOP + WINDOW / 2) / SAMPLE_RATE).astype(np.float32)) for hop in hops]

    @cached_property
    def second_view(self) -> "Outputs":
        """The same audio under other masks."""
        other = Outputs(self.network, self.batch, self.augment, self.progress, self.view + 1)
        other.features = self.features
        return other

    @cached_property
    def tokens(self) -> Packed:
        return pack_tokens([example.tokens for example in self.batch], self.layout.device)

    @cached_property
    def ctc(self) -> Tensor:
        """Log-probabilities, [frames, tokens]."""
        return self.network.ctc(self.frames.values)

    def attention(self, heard: Sequence[Sequence[int]] | None = None) -> tuple[Tensor, Tensor]:
        """Teacher-forced log-probabilities and their targets, end tokens included.

        The decoder is fed the true tokens, or `heard` in their place.
        """
        tokens = [example.tokens for example in self.batch]
        clock = ctc_clock(self.ctc, self.layout) if "ctc" in self.network.spec.heads else None
        log_probs, _ = self.network.attention(replace(self.frames, clock=clock), heard or tokens)
        return log_probs, pack_tokens([[*one, BLANK] for one in tokens], self.layout.device).values

    @cached_property
    def cif_weights(self) -> Tensor:
        """Paraformer's unscaled weights, [utterances, longest], zero in the padding."""
        return self.network.paraformer.predictor(self.frames)

    def paraformer(self, glance: float) -> Tensor:
        """Log-probabilities at each of `tokens`."""
        draws = [example.rng("glance").random(len(example.tokens)) for example in self.batch]
        return self.network.paraformer(self.frames, self.cif_weights, self.tokens, glance, draws)

    def embeddings(self, field: str) -> Tensor:
        """The pooled vectors of a field's tag head, [utterances, dim]."""
        if field not in self.network.tag_heads:
            raise LookupError(f"no tag head on {field}; add a tag term on that field")
        if field not in self._embeddings:
            self._embeddings[field] = self.network.tag_heads[field].embed(self.frames)
        return self._embeddings[field]
