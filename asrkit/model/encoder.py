"""A Conformer on packed frames, with rotary positions and no batch statistics."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrkit.data.frames import MELS, encoder_frames
from asrkit.model.layers import DepthwiseConv, FeedForward, Residual, SelfAttention, rotations
from asrkit.model.layout import FilledLayout, Layout, Packed, round_up, spread
from asrkit.model.linear import Linear
from asrkit.model.spec import Shape


class Stem(nn.Module):
    """Strided 3x3 convolutions that subsample time by s = 4 or 8.

    Output j reads inputs js to js + 2s - 2. Each utterance is laid in a slot of zeros one output longer
    than it needs, so the whole batch is one image and no output reads a neighbour.
    """

    def __init__(self, shape: Shape):
        super().__init__()
        self.stride = shape.subsampling
        self.convs = nn.ModuleList()
        channels, bands = 1, MELS
        for depth in range(self.stride.bit_length() - 1):
            width = shape.stem if depth else min(shape.stem, max(16, shape.stem // 4))
            self.convs.append(nn.Conv2d(channels, width, 3, stride=2))
            channels, bands = width, (bands - 1) // 2
        self.out = Linear(channels * bands, shape.dim)
        self.norm = nn.LayerNorm(shape.dim)

    def forward(self, features: Packed) -> Packed:
        lengths = encoder_frames(features.layout.lengths.numpy(), self.stride)
        layout = Layout(lengths, features.layout.device)
        slots = (lengths + 1).cumsum() - (lengths + 1)
        index = features.layout.place(slots * self.stride + self.stride // 2 - 1)
        line = spread(features.values, index, round_up(layout.total + len(layout), 32) * self.stride)
        image = line[None, None]
        for conv in self.convs:
            weight = conv.weight.to(memory_format=torch.channels_last)
            image = F.conv2d(image, weight, conv.bias, stride=2).relu_()  # type: ignore[arg-type]
        rows = image.permute(0, 2, 3, 1).flatten(2).squeeze(0).index_select(0, layout.spaced(1))
        return Packed(self.norm(self.out(rows)), layout)


class Convolution(nn.Module):
    def __init__(self, dim: int, kernel: int):
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.gate = Linear(dim, 2 * dim)
        self.depthwise = DepthwiseConv(dim, kernel)
        self.inner_norm = nn.LayerNorm(dim)
        self.out = Linear(dim, dim)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        mixed = self.depthwise(F.glu(self.gate(self.norm(x))), layout)
        return self.out(F.silu(self.inner_norm(mixed)))


class ConformerLayer(nn.Module):
    def __init__(self, shape: Shape):
        super().__init__()
        self.first = FeedForward(shape.dim, shape.ffn)
        self.attention = SelfAttention(shape.dim, shape.heads)
        self.convolution = Convolution(shape.dim, shape.kernel)
        self.second = FeedForward(shape.dim, shape.ffn)
        self.norm = nn.LayerNorm(shape.dim)
        self.add = Residual(shape.dropout)

    def forward(self, x: Tensor, layout: Layout, turns: Tensor) -> Tensor:
        x = self.add(x, self.first(x), 0.5)
        x = self.add(x, self.attention(x, layout, turns))
        x = self.add(x, self.convolution(x, layout))
        return self.norm(self.add(x, self.second(x), 0.5))


class Encoder(nn.Module):
    def __init__(self, shape: Shape):
        super().__init__()
        self.head_size = shape.dim // shape.heads
        self.stem = Stem(shape)
        self.layers = nn.ModuleList(ConformerLayer(shape) for _ in range(shape.layers))

    def forward(self, features: Packed) -> list[Packed]:
        """The frames after the stem (index 0) and after each layer."""
        outputs = [self.stem(features)]
        real = outputs[0].layout
        layout = FilledLayout(real, 32)
        x = F.pad(outputs[0].values, (0, 0, 0, layout.total - real.total))
        turns = rotations(layout.positions, self.head_size)
        for layer in self.layers:
            x = layer(x, layout, turns)
            outputs.append(Packed(x[: real.total], real))
        return outputs
