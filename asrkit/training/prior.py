"""A new network starts out knowing how common each token is.

Otherwise its first updates learn that by making the encoder's output constant, and it takes hundreds more to
hear the audio again: the plateau for which CTC is known.
"""

import numpy as np
import torch

from asrkit.losses.term import Setup
from asrkit.model.network import Network
from asrkit.text import BLANK

SMOOTHING = 0.1  # of a token's mean count, added to each
FEWEST_BLANKS = 0.3  # of the frames


@torch.no_grad()
def set_priors(network: Network, setup: Setup) -> None:
    counts = setup.data.token_totals(setup.probabilities, network.spec.vocabulary)  # in a drawn utterance
    frames = float(setup.probabilities @ setup.data.frames(setup.shape.subsampling))
    blanks = {"ctc": max(frames - counts.sum(), FEWEST_BLANKS * frames), "attention": 1, "paraformer": 0}
    floor = SMOOTHING * max(counts.mean(), 1e-9)
    for head in network.spec.heads:
        counts[BLANK] = blanks[head]  # For the attention head it is the end token.
        bias = np.log(counts + floor)
        getattr(network, head).out.bias.copy_(torch.from_numpy(bias - bias.mean()))
