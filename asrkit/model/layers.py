"""The blocks that the encoder and the decoders share. All of them take packed rows."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrkit.model.filled import Rows
from asrkit.model.linear import Linear


def precise(x: Tensor) -> Tensor:
    """At least fp32, for sums and logarithms under autocast."""
    return x if x.dtype == torch.float64 else x.float()


class Residual(nn.Module):
    """x + scale * dropout(branch)."""

    def __init__(self, dropout: float):
        super().__init__()
        self.dropout = dropout

    def forward(self, x: Tensor, branch: Tensor, scale: float = 1.0) -> Tensor:
        if not (self.training and self.dropout):
            return torch.add(x, branch, alpha=scale)
        if not x.is_cpu:
            return torch.add(x, F.dropout(branch, self.dropout), alpha=scale)
        # The CPU draws one random number at a time, so each 64-bit draw decides four elements.
        bits = torch.randint(-(2**63), 2**63 - 1, (x.shape[0], (x.shape[1] + 3) // 4))
        keep = bits.view(torch.int16)[:, : x.shape[1]] >= int(self.dropout * 2**16) - 2**15
        return torch.add(x, branch * keep.view(torch.uint8), alpha=scale / (1 - self.dropout))


class FeedForward(nn.Module):
    def __init__(self, dim: int, hidden: int):
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.up = Linear(dim, hidden)
        self.down = Linear(hidden, dim)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.up(x, self.norm), silu=True)


class DepthwiseConv(nn.Conv2d):
    """A convolution over time, run once over all sequences with zeros between them."""

    def __init__(self, dim: int, kernel: int):
        super().__init__(dim, dim, (kernel, 1), padding=(kernel // 2, 0), groups=dim)

    def forward(self, x: Tensor, layout: Rows) -> Tensor:  # type: ignore[override]
        gap = self.kernel_size[0] // 2
        line = layout.separate(x, gap)
        # [time, channels] is already a channels-last image of width 1, for which the kernels are fastest.
        image = super().forward(line[None, :, None].permute(0, 3, 1, 2))
        return layout.rejoin(image.permute(0, 2, 3, 1).reshape(line.shape), gap)
