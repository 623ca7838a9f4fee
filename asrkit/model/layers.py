"""The blocks that the encoder and the decoders share. All of them take packed rows."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrkit.model.layout import Layout, attend, round_up, spread
from asrkit.model.linear import Linear


def precise(x: Tensor) -> Tensor:
    """At least fp32, for sums and logarithms under autocast."""
    return x if x.dtype == torch.float64 else x.float()


def rotations(positions: Tensor, head_size: int) -> Tensor:
    """Rotary position factors, [..., 1, head size / 2]. Positions need not be whole numbers."""
    speeds = 10_000 ** -(torch.arange(0, head_size, 2, device=positions.device) / head_size)
    angles = positions[..., None, None] * speeds
    return torch.complex(angles.cos(), angles.sin())


def rotate(x: Tensor, turns: Tensor) -> Tensor:
    pairs = torch.view_as_complex(precise(x).unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)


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
        bits = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: x.numel()].view(x.shape)
        keep = torch.ge(draws, int(self.dropout * 2**16) - 2**15, out=draws).to(branch.dtype)
        return x + branch * keep.mul_(scale / (1 - self.dropout))


class FeedForward(nn.Module):
    def __init__(self, dim: int, hidden: int):
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.up = Linear(dim, hidden)
        self.down = Linear(hidden, dim)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.silu(self.up(self.norm(x))))


class SelfAttention(nn.Module):
    def __init__(self, dim: int, heads: int):
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(dim)
        self.qkv = Linear(dim, 3 * dim)
        self.out = Linear(dim, dim)

    def project(self, x: Tensor, turns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = self.qkv(self.norm(x)).unflatten(1, (3, self.heads, -1)).unbind(1)
        return rotate(q, turns), rotate(k, turns), v

    def forward(self, x: Tensor, layout: Layout, turns: Tensor, causal: bool = False) -> Tensor:
        return self.out(attend(*self.project(x, turns), layout, layout, causal))


class DepthwiseConv(nn.Conv2d):
    """A convolution over time, run once over all sequences with zeros between them."""

    def __init__(self, dim: int, kernel: int):
        super().__init__(dim, dim, (kernel, 1), padding=(kernel // 2, 0), groups=dim)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:  # type: ignore[override]
        gap = self.kernel_size[0] // 2
        index = layout.spaced(gap)
        line = spread(x, index, round_up(len(x) + gap * len(layout), 64))
        # [time, channels] is already a channels-last image of width 1, for which the kernels are fastest.
        image = super().forward(line.view(1, len(line), 1, -1).permute(0, 3, 1, 2))
        return image.permute(0, 2, 3, 1).reshape(line.shape).index_select(0, index)
