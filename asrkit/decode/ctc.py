"""CTC prefix beam search."""

from torch import Tensor

from asrkit.decode.beam import PRUNING, Pruning
from asrkit.decode.fusion import Fusion
from asrkit.decode.hypothesis import Hypothesis
from asrkit.decode.prefix import prefix_search


def ctc_search(
    log_probs: Tensor,
    lengths: Tensor,
    fusion: Fusion,
    beam: int,
    nbest: int = 1,
    *,
    pruning: Pruning = PRUNING,
) -> list[list[Hypothesis]]:
    """From 1 to `nbest` hypotheses for each utterance, best first. `log_probs` is [all frames, tokens]."""
    return prefix_search(log_probs, lengths, fusion, beam, nbest, pruning, ctc=True)
