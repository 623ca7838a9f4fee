"""Packed sequences: all utterances' rows in one matrix, and the indices that tell them apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


class Layout:
    """Where each sequence lies in a packed matrix. Indices are made on the CPU, so a GPU never waits."""

    def __init__(self, lengths: Tensor | np.ndarray | Sequence[int], device: torch.device | str = "cpu"):
        self.lengths = torch.as_tensor(lengths, dtype=torch.int64)
        self.device = torch.device(device)
        sizes = self.lengths.numpy()
        self.total = int(sizes.sum())
        self.longest = int(sizes.max(initial=1))
        self._rows = np.repeat(np.arange(len(sizes)), sizes)
        self._positions = np.arange(self.total) - (sizes.cumsum() - sizes)[self._rows]
        self._spaced: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return len(self.lengths)

    def put(self, array: np.ndarray | Tensor) -> Tensor:
        return torch.as_tensor(array).to(self.device, non_blocking=True)

    @cached_property
    def rows(self) -> Tensor:
        """The sequence that each packed row belongs to."""
        return self.put(self._rows)

    @cached_property
    def positions(self) -> Tensor:
        """Each packed row's place in its sequence."""
        return self.put(self._positions)

    @cached_property
    def mask(self) -> Tensor:
        """[sequences, longest], true at real positions."""
        return self.put(torch.arange(self.longest) < self.lengths[:, None])

    @cached_property
    def key_mask(self) -> Tensor:
        """The mask for attention. An empty sequence keeps one (zero) key, so that its softmax is finite."""
        return self.put(torch.arange(self.longest) < self.lengths.clamp(min=1)[:, None, None, None])

    def place(self, starts: np.ndarray) -> Tensor:
        """The index of each packed row in a longer matrix in which sequence i begins at starts[i]."""
        return self.put(starts[self._rows] + self._positions)

    def spaced(self, gap: int) -> Tensor:
        """As `place`, with `gap` empty rows between neighbours."""
        if gap not in self._spaced:
            self._spaced[gap] = self.put(np.arange(self.total) + gap * self._rows)
        return self._spaced[gap]

    @cached_property
    def _padded(self) -> Tensor:
        return self.place(np.arange(len(self)) * self.longest)

    def pad(self, packed: Tensor) -> Tensor:
        """[total, ...] to [sequences, longest, ...], filled with zeros."""
        return spread(packed, self._padded, len(self) * self.longest).unflatten(0, (len(self), self.longest))

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._padded)

    def sum(self, packed: Tensor) -> Tensor:
        """[total, ...] to [sequences, ...]."""
        return packed.new_zeros(len(self), *packed.shape[1:]).index_add(0, self.rows, packed)

    def split(self, packed: Tensor) -> list[np.ndarray]:
        """One array on the CPU for each sequence."""
        return np.split(packed.cpu().numpy(), self.lengths.numpy().cumsum()[:-1])


class FilledLayout(Layout):
    """A layout with one more sequence, of filler, that rounds the number of rows up.

    oneDNN and cuDNN build a kernel for each shape, and this lets them reuse it. The filler passes through the
    layers like any sequence, except that padding leaves it out. Its results are to be dropped.
    """

    def __init__(self, real: Layout, step: int):
        super().__init__([*real.lengths.tolist(), round_up(real.total, step) - real.total], real.device)
        self.real, self.key_mask = real, real.key_mask
        filler = real._padded.new_zeros(self.total - real.total)
        self._sources = torch.cat([real._padded, filler])

    def pad(self, packed: Tensor) -> Tensor:
        return self.real.pad(packed[: self.real.total])

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._sources)


@dataclass
class Packed:
    values: Tensor  # [layout.total, ...]
    layout: Layout
    clock: Tensor | None = None  # [layout.total]: how many tokens have been spoken by each frame, if known


def pack_tokens(sequences: Sequence[Sequence[int]], device: torch.device | str) -> Packed:
    layout = Layout([len(sequence) for sequence in sequences], device)
    return Packed(layout.put(np.fromiter(chain.from_iterable(sequences), np.int64, layout.total)), layout)


def round_up(rows: int, step: int) -> int:
    return (rows // step + 1) * step


def spread(packed: Tensor, index: Tensor, rows: int) -> Tensor:
    """A matrix of `rows` zero rows, with the packed rows at `index`."""
    return packed.new_zeros(rows, *packed.shape[1:]).index_put_((index,), packed)


def attend(q: Tensor, k: Tensor, v: Tensor, queries: Layout, keys: Layout, causal: bool = False) -> Tensor:
    """Attention within each sequence, from packed [rows, heads, head size] to packed [rows, dim]."""
    mixed = F.scaled_dot_product_attention(
        queries.pad(q).transpose(1, 2),
        keys.pad(k).transpose(1, 2),
        keys.pad(v).transpose(1, 2),
        attn_mask=None if causal else keys.key_mask,  # A causal query cannot reach the padding.
        is_causal=causal,
    )
    return queries.unpad(mixed.transpose(1, 2)).flatten(1)
