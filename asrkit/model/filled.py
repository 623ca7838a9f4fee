"""The encoder's rows, filled up to one of a few sizes.

oneDNN and cuDNN build a kernel for each shape, and a CUDA graph holds one shape. Filler rows let them be
reused: they pass through the layers like any others, touch no real row, and are dropped. These layouts
hold nothing but finished tensors, so that `torch.compile` can trace a layer that takes one.
"""

import math

import numpy as np
from torch import Tensor

from asrkit.model.layout import Layout, round_up, spread

SIZES_PER_DOUBLING = 8  # Static shapes waste 4% of the rows on average, and 9% at most.


class _Filled:
    def __init__(self, real: Layout, filler: list[int], gap: int):
        whole = Layout([*real.lengths.tolist(), *filler], real.device)
        self.sizes, self.positions, self._spaced = whole.sizes, whole.positions, whole.spaced(gap)

    def separate(self, packed: Tensor, gap: int) -> Tensor:
        return spread(packed, self._spaced, round_up(packed.shape[0] + gap * self.sizes.shape[0], 64))

    def rejoin(self, line: Tensor, gap: int) -> Tensor:
        return line.index_select(0, self._spaced)


class FilledLayout(_Filled):
    """For attention that pads. `gap` is the one that the convolutions will ask for."""

    def __init__(self, real: Layout, gap: int):
        filler = round_up(real.total, 32) - real.total
        super().__init__(real, [filler], gap)
        lengths, steps = real.lengths.numpy()[:, None], np.arange(real.longest)
        # The padding repeats a row of its own sequence, which the mask hides; the filler hears the first row.
        self._sources = real.put(lengths.cumsum(0) - lengths + np.where(steps < lengths, steps, 0))
        self._places = real.put(np.append(np.flatnonzero(steps < lengths), np.zeros(filler, np.int64)))
        self.key_mask = real.key_mask

    def pad(self, packed: Tensor) -> Tensor:
        return packed.index_select(0, self._sources.flatten()).unflatten(0, self._sources.shape)

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._places)


class StaticLayout(_Filled):
    """For the variable-length kernel: the rows, the sequences and the longest each take few values."""

    def __init__(self, real: Layout, gap: int):
        # Enough filler sequences that none is longer than the real ones, and enough rows that none is empty.
        spare = 2 ** (len(real) + real.total // real.longest // 8).bit_length() - len(real)
        rung = math.ceil(SIZES_PER_DOUBLING * math.log2(real.total + spare)) / SIZES_PER_DOUBLING
        filler = round_up(int(2**rung), 32) - real.total
        lengths = [(filler + number) // spare for number in range(spare)]
        super().__init__(real, lengths, gap)
        self.bounds = real.put(np.cumsum([0, *real.lengths.tolist(), *lengths], dtype=np.int32))
        self.longest = 2 ** max(real.longest, *lengths, 64).bit_length()


Rows = Layout | FilledLayout | StaticLayout
