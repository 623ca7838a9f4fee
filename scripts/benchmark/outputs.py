"""Making a model with random weights say as many tokens as the real transcripts hold, on both sides alike."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from benchmark.corpora import RESERVED, duration
from benchmark.job import Job

NEVER = -1e4  # a logit
BLANK_LEAD, TOKEN_LEADS = 15.0, (22.0, 20.0, 19.0, 18.0, 17.0)  # over the random logits, which are near 0


def tokens_per_frame(job: Job, subsampling: int) -> float:
    return job.token_rate * subsampling / 100


def script_ctc(out: nn.Linear, pace: float) -> None:
    """Posteriors like a trained model's: sure blanks, and `pace` spikes a frame, each with a few rivals."""

    def spike(_module: nn.Module, _inputs: object, logits: Tensor) -> None:
        spoken = torch.arange(int(logits.shape[-2] * pace + 0.5), device=logits.device)
        frames = ((spoken + 0.5) / pace).long().clamp(max=logits.shape[-2] - 1)
        logits[..., 0] += BLANK_LEAD
        for rank, lead in enumerate(TOKEN_LEADS):  # The peers keep one special token at the very end.
            logits[..., frames, RESERVED + (7 * spoken + rank) % (out.out_features - RESERVED - 1)] += lead

    out.register_forward_hook(spike)


@torch.no_grad()
def steady_predictor(out: nn.Linear, pace: float) -> None:
    """Paraformer's predictor still does its work, but finds `pace` tokens in every frame."""
    out.weight.zero_()
    out.bias.fill_(math.log(pace / (1 - pace)))


def check_texts(job: Job, texts: Sequence[str]) -> None:
    """No system may win by saying less. Rounding to whole frames and tokens explains small differences."""
    said, due = sum(map(len, texts)), job.token_rate * duration(job.clips)
    if len(texts) != len(job.clips) or abs(said - due) > 0.05 * due + len(texts):
        raise RuntimeError(f"{len(texts)} texts of {said} tokens; {len(job.clips)} of {due:.0f} were due")
