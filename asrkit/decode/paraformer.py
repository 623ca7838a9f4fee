"""Beam search over a Paraformer's output positions."""

from torch import Tensor

from asrkit.decode.beam import PRUNING, Pruning
from asrkit.decode.fusion import Fusion
from asrkit.decode.hypothesis import Hypothesis
from asrkit.decode.prefix import prefix_search


def paraformer_search(
    log_probs: Tensor,
    lengths: Tensor,
    fusion: Fusion,
    beam: int,
    nbest: int = 1,
    *,
    pruning: Pruning = PRUNING,
) -> list[list[Hypothesis]]:
    """As `ctc_search`, but each row of `log_probs` is a position, and emits one token other than 0."""
    return prefix_search(log_probs, lengths, fusion, beam, nbest, pruning, ctc=False)
