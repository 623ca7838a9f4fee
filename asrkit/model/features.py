"""Kaldi's log-mel filterbank, for a whole batch at once on the model's device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from asrkit.data.audio import SAMPLE_RATE
from asrkit.data.frames import HOP, MELS, WINDOW, feature_frames
from asrkit.model.layout import Layout, Packed
from asrkit.model.linear import linear

FFT = 512
PREEMPHASIS = 0.97
CPU_BLOCK = 1024  # Frames whose spectra fit the processor's cache together.


def _mel(hertz: Tensor) -> Tensor:
    return 1127 * torch.log1p(hertz / 700)


class LogMel(nn.Module):
    """Equal to `torchaudio.compliance.kaldi.fbank` with 80 bins and no dither, on samples x 32768."""

    window: Tensor
    bank: Tensor
    centres: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        low, high = _mel(torch.tensor([20.0, SAMPLE_RATE / 2], dtype=torch.float64)).tolist()
        self.spacing = (high - low) / (MELS + 1)
        centres = low + self.spacing * torch.arange(1, MELS + 1, dtype=torch.float64)
        bins = _mel(torch.arange(FFT // 2 + 1, dtype=torch.float64) * SAMPLE_RATE / FFT)
        triangles = (1 - (bins - centres[:, None]).abs() / self.spacing).clamp(min=0)
        window = torch.zeros(FFT)
        window[:WINDOW] = torch.hann_window(WINDOW, periodic=False) ** 0.85 * 32768
        self.register_buffer("window", window, persistent=False)
        # Each column twice, so that one product adds the squared real and imaginary parts too.
        self.register_buffer("bank", triangles.float().repeat_interleave(2, dim=1), persistent=False)
        self.register_buffer("centres", centres.float(), persistent=False)
        self.register_buffer("mean", torch.zeros(MELS))
        self.register_buffer("std", torch.ones(MELS))

    @torch.no_grad()
    def forward(self, waves: Sequence[np.ndarray], tempo: np.ndarray | None = None) -> Packed:
        """Features before normalisation. A tempo of 1.1 takes frames 11 ms apart, as if spoken faster."""
        sizes = np.array([len(wave) for wave in waves])
        tempo = np.ones(len(waves)) if tempo is None else tempo
        layout = Layout(feature_frames(sizes, tempo), self.window.device)
        steps = (layout.positions * layout.put(HOP * tempo)[layout.rows]).long()
        starts = layout.put(sizes.cumsum() - sizes)[layout.rows] + steps
        samples = layout.put(np.concatenate([*waves, np.zeros(FFT, np.float32)])).to(self.window.dtype)
        with torch.autocast(layout.device.type, enabled=False):
            # The window is zero at a frame's first sample and after its last, so emphasising the joined
            # signal once equals Kaldi's emphasis of each frame, and no neighbour leaks in.
            emphasised = samples.clone()
            emphasised[1:].sub_(samples[:-1], alpha=PREEMPHASIS)
            blocks = starts.split(CPU_BLOCK if samples.is_cpu else 64 * CPU_BLOCK)
            return Packed(torch.cat([self._block(samples, emphasised, block) for block in blocks]), layout)

    def _block(self, samples: Tensor, emphasised: Tensor, starts: Tensor) -> Tensor:
        if not len(starts):
            return samples.new_zeros(0, MELS)
        offsets = samples.unfold(0, WINDOW, 1).index_select(0, starts).mean(1, keepdim=True)
        frames = emphasised.unfold(0, FFT, 1).index_select(0, starts)
        frames.sub_(offsets, alpha=1 - PREEMPHASIS).mul_(self.window)
        squares = torch.view_as_real(torch.fft.rfft(frames)).flatten(1).square_()
        return linear(squares, self.bank).clamp_(min=torch.finfo(torch.float32).eps).log_()

    def warp(self, features: Packed, factors: np.ndarray) -> Tensor:
        """The features with every frequency of utterance i multiplied by factors[i]."""
        layout = features.layout
        hertz = 700 * torch.expm1(self.centres / 1127) / layout.put(factors).to(self.centres.dtype)[:, None]
        source = ((_mel(hertz) - self.centres[0]) / self.spacing).clamp(0, MELS - 1)
        below = source.long().clamp(max=MELS - 2)
        index, share = below.index_select(0, layout.rows), (source - below).index_select(0, layout.rows)
        return features.values.gather(1, index).lerp_(features.values[:, 1:].gather(1, index), share)

    def normalise(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.std

    def fit(self, waves: Sequence[np.ndarray]) -> None:
        """Set the statistics from a sample of the training audio."""
        std, mean = torch.std_mean(self(waves).values, dim=0, correction=0)
        self.mean.copy_(mean)
        self.std.copy_(std.clamp(min=0.5))  # The empty top bands of telephone audio must not be blown up.
