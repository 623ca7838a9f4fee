"""Strided 3x3 convolutions that subsample time by 4 or 8. A whole batch is one image."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrkit.data.frames import MELS
from asrkit.model.layout import Packed
from asrkit.model.linear import Linear
from asrkit.model.spec import Shape


def _convolve(conv: nn.Conv2d, image: Tensor) -> Tensor:
    weight = conv.weight.to(memory_format=torch.channels_last)
    return F.conv2d(image, weight, conv.bias, conv.stride, conv.padding, groups=conv.groups)


def _project(out: Linear, image: Tensor, features: Packed, stride: int) -> Packed:
    layout = features.layout.subsampled(stride)
    return Packed(out(layout.rejoin(image.permute(0, 2, 3, 1).flatten(2).squeeze(0), 1)), layout)


class PlainStem(nn.Module):
    """With stride s, output j reads inputs js to js + 2s - 2 of its slot, and so never a neighbour."""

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
        image = features.layout.slot(features.values, self.stride, self.stride // 2 - 1)[None, None]
        for conv in self.convs:
            image = _convolve(conv, image).relu_()  # type: ignore[arg-type]
        frames = _project(self.out, image, features, self.stride)
        return Packed(self.norm(frames.values), frames.layout)


class DepthwiseStem(nn.Module):
    """FastConformer's. Its convolutions pad with zeros, so each stage zeroes the gaps between utterances."""

    def __init__(self, shape: Shape):
        super().__init__()
        self.stride, width = shape.subsampling, shape.stem
        convs = [nn.Conv2d(1, width, 3, 2, 1)]
        for _ in range(self.stride.bit_length() - 2):
            convs += [nn.Conv2d(width, width, 3, 2, 1, groups=width), nn.Conv2d(width, width, 1)]
        self.convs = nn.ModuleList(convs)
        self.out = Linear(width * (MELS // self.stride), shape.dim)

    def forward(self, features: Packed) -> Packed:
        image = features.layout.slot(features.values, self.stride, 0)[None, None]
        real = features.layout.slot(torch.ones_like(features.values[:, :1]), self.stride, 0)
        for depth, conv in enumerate(self.convs):
            image = _convolve(conv, image)  # type: ignore[arg-type]
            if depth % 2 == 0:
                real = real[::2]
                image = image.mul_(real).relu_()
        return _project(self.out, image, features, self.stride)
