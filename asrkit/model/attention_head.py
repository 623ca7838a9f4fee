"""The autoregressive head. The blank's id stands for both the start and the end of a sentence."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from asrkit.model.decoder import Decoder
from asrkit.model.layout import Layout, Packed, pack_tokens
from asrkit.text import BLANK


@dataclass
class Cache:
    """Keys and values of a search. The hypotheses of one utterance share its `memory`."""

    beam: int
    memory: list[Tensor]  # for each layer, [2, utterances, heads, frames, head size]
    mask: Tensor
    past: Tensor  # [utterances * beam, room for steps, layers, 2, heads, head size]
    steps: int = 0

    def _select(self, hypotheses: Tensor) -> None:
        past = self.past.new_empty(len(hypotheses), self.steps + 1, *self.past.shape[2:])
        torch.index_select(self.past[:, : self.steps], 0, hypotheses, out=past[:, : self.steps])
        self.past = past

    def reorder(self, parents: Tensor) -> None:
        """Make hypothesis j of utterance i continue hypothesis parents[i, j] of that utterance."""
        first = torch.arange(len(parents), device=self.past.device)[:, None] * self.beam
        self._select((first + parents.to(first.device)).flatten())

    def keep(self, rows: Tensor) -> None:
        """Keep only the utterances with these indices."""
        rows = torch.as_tensor(rows, device=self.past.device)
        self.memory = [memory[:, rows] for memory in self.memory]
        self.mask = self.mask[rows]
        self._select((rows[:, None] * self.beam + torch.arange(self.beam, device=rows.device)).flatten())


class AttentionHead(Decoder):
    def forward(
        self, frames: Packed, tokens: Sequence[Sequence[int]], askers: Layout | None = None
    ) -> tuple[Tensor, Packed]:
        """Teacher-forced log-probabilities, and the tokens (with the end) that they should predict."""
        targets = pack_tokens([[*sentence, BLANK] for sentence in tokens], frames.layout.device)
        # Each sentence's end token, moved on by one, is the next sentence's start token.
        inputs = Packed(self.embed(targets.values.roll(1)), targets.layout)
        return self.run(inputs, self.memory(frames), frames.layout, True, askers or targets.layout), targets

    def score(self, frames: Packed, hypotheses: Sequence[Sequence[Sequence[int]]]) -> list[list[float]]:
        """The log-probability of each of each utterance's hypotheses."""
        askers = Layout([sum(len(one) + 1 for one in group) for group in hypotheses], frames.layout.device)
        log_probs, targets = self(frames, [one for group in hypotheses for one in group], askers)
        totals = iter(targets.layout.sum(log_probs.gather(1, targets.values[:, None])[:, 0]).tolist())
        return [[next(totals) for _ in group] for group in hypotheses]

    def start(self, frames: Packed, beam: int) -> Cache:
        layout = frames.layout
        memory = [torch.stack([layout.pad(x).transpose(1, 2) for x in pair]) for pair in self.memory(frames)]
        past = memory[0].new_empty(len(layout) * beam, 8, len(memory), 2, memory[0].shape[2], self.head_size)
        return Cache(beam, memory, layout.key_mask, past)

    def step(self, cache: Cache, tokens: Tensor) -> Tensor:
        """Feed the last tokens, [utterances, beam]; get the next ones' log-probabilities."""
        x = self.embed(tokens.flatten())
        turns = self.turns(torch.full((1,), cache.steps, device=x.device))
        if cache.steps == cache.past.shape[1]:
            cache.past = torch.cat([cache.past, torch.empty_like(cache.past)], dim=1)
        cache.steps += 1
        for depth, (layer, memory) in enumerate(zip(self.blocks, cache.memory, strict=True)):
            past = cache.past[:, : cache.steps, depth]
            q, past[:, -1, 0], past[:, -1, 1] = layer.attention.project(x, turns)
            said = F.scaled_dot_product_attention(q[:, :, None], *past.permute(2, 0, 3, 1, 4))
            x = x + layer.attention.out(said.flatten(1))
            q = layer.cross.query(x, turns).unflatten(0, tokens.shape).transpose(1, 2)
            heard = F.scaled_dot_product_attention(q, memory[0], memory[1], cache.mask)
            x = layer.finish(x, heard.transpose(1, 2).reshape(x.shape))
        return self.predict(x).unflatten(0, tokens.shape)

    def greedy(self, frames: Packed) -> list[list[int]]:
        """The likeliest token at each step, for at most one token a frame."""
        limits = frames.layout.lengths.tolist()
        results: list[list[int]] = [[] for _ in limits]
        cache, active = self.start(frames, 1), list(range(len(limits)))
        tokens = torch.full((len(limits), 1), BLANK, device=frames.layout.device)
        while active:
            tokens = self.step(cache, tokens).argmax(-1)
            going = []
            for row, (utterance, token) in enumerate(zip(active, tokens.flatten().tolist(), strict=True)):
                if token != BLANK and cache.steps <= limits[utterance]:
                    results[utterance].append(token)
                    going.append(row)
            if 0 < len(going) < len(active):
                cache.keep(torch.tensor(going))
                tokens = tokens[going]
            active = [active[row] for row in going]
        return results
