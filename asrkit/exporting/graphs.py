"""The network's own modules on padded batches of any size, in a form that can be traced."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrkit.data.frames import HOP, WINDOW
from asrkit.model.features import AFTER, BEFORE, PREEMPHASIS
from asrkit.model.layout import Layout, Packed
from asrkit.model.network import Network


class PaddedLayout(Layout):
    """Every sequence has `longest` rows, of which `sizes` are real. No shape depends on those."""

    def __init__(self, sizes: Tensor, longest: int):
        self.sizes, self.longest, self.device = sizes, longest, sizes.device
        self.total, steps = sizes.shape[0] * longest, torch.arange(longest)
        self.mask = steps < sizes[:, None]
        self.key_mask = steps < sizes.clamp(min=1)[:, None, None, None]
        self.rows = torch.arange(sizes.shape[0])[:, None].expand(-1, longest).flatten()
        self.positions = steps.repeat(sizes.shape[0])

    def pad(self, packed: Tensor) -> Tensor:
        padded = packed.reshape(self.sizes.shape[0], self.longest, *packed.shape[1:])
        return padded.where(self.mask[(..., *[None] * (packed.dim() - 1))], 0)

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1)

    def sum(self, packed: Tensor) -> Tensor:
        return self.pad(packed).sum(1)

    def spaced(self, gap: int) -> Tensor:
        return torch.arange(self.total) + gap * self.rows

    def separate(self, packed: Tensor, gap: int) -> Tensor:
        return F.pad(self.pad(packed), (0, 0, 0, gap)).flatten(0, 1)

    def resized(self, sizes: Tensor) -> Layout:
        longest = sizes.max().clamp(min=2).item()  # The tracer treats 0 and 1 as special cases.
        torch._check(longest >= 2)
        return PaddedLayout(sizes, longest)  # type: ignore[arg-type]

    def subsampled(self, stride: int) -> Layout:
        return PaddedLayout((self.sizes + stride - 1) // stride, (self.longest + stride - 1) // stride)

    def slot(self, packed: Tensor, stride: int, offset: int) -> Tensor:
        room = (self.subsampled(stride).longest + 1) * stride - self.longest
        return F.pad(self.pad(packed), (0, 0, offset, room - offset)).flatten(0, 1)


def _packed(frames: Tensor, lengths: Tensor) -> Packed:
    return Packed(frames.flatten(0, 1), PaddedLayout(lengths, frames.shape[1]))


def _padded(packed: Packed) -> tuple[Tensor, Tensor]:
    return packed.layout.pad(packed.values), packed.layout.sizes


class EncoderGraph(nn.Module):
    """Samples, [batch, samples], and their counts, to frames and theirs."""

    def __init__(self, network: Network):
        super().__init__()
        self.features, self.encoder = network.features, network.encoder
        # A frame's spectrum is linear in its samples, so all of them are one strided convolution.
        kernel = self.features.spectra(torch.eye(WINDOW, dtype=torch.float64)).T[:, None]
        self.kernel = nn.Buffer(kernel.float().contiguous())

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        samples = F.pad(samples, (0, WINDOW))  # At least one frame, however short the audio.
        if not self.features.kaldi:
            beyond = torch.arange(samples.shape[1]) - (lengths[:, None] - 1)
            last = samples.gather(1, (lengths[:, None] - 1).clamp(min=0))
            samples = samples.where(beyond <= 0, last * PREEMPHASIS ** beyond.clamp(0, AFTER).float())
            samples, lengths = F.pad(samples, (BEFORE, 0)), lengths + BEFORE + AFTER
        spectra = F.conv1d(samples[:, None], self.kernel, stride=HOP).mT
        layout = PaddedLayout((lengths - WINDOW + HOP).clamp(min=0) // HOP, spectra.shape[1])
        bands = self.features.level(Packed(self.features.bands(spectra.flatten(0, 1)), layout))
        return _padded(self.encoder(Packed(self.features.normalise(bands.values), layout))[-1])


class CtcGraph(nn.Module):
    """Frames and their counts to log-probabilities and theirs."""

    def __init__(self, network: Network):
        super().__init__()
        self.head = network.ctc

    def forward(self, frames: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.head(frames), lengths.clone()


class ParaformerGraph(nn.Module):
    """Likewise, with one row for each token."""

    def __init__(self, network: Network):
        super().__init__()
        self.head = network.paraformer

    def forward(self, frames: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return _padded(self.head.infer(_packed(frames, lengths)))
