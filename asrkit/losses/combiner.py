"""The weighted sum of terms, divided once for the whole update."""

import numpy as np
import torch
from torch import Tensor, nn

from asrkit.data.batch import Batch
from asrkit.data.tags import missing_field
from asrkit.errors import UserError
from asrkit.losses.outputs import Outputs
from asrkit.losses.term import Setup, Term, schedule


class Combiner(nn.Module):
    """Holds the terms, and any parameters of theirs: these go into checkpoints but never into the model."""

    def __init__(self, terms: dict[str, Term], setup: Setup):
        super().__init__()
        self.terms = terms
        self.schedules = {name: schedule(term) for name, term in terms.items()}
        self.own = nn.ModuleList()
        for term in terms.values():
            for field in term.fields():
                if all(utterance.field(field) is None for utterance in setup.data.dataset):
                    raise missing_field(term.key, field, setup.data.dataset)
            term.prepare(setup)
            parts = {
                name: part for name, part in vars(term).items() if isinstance(part, nn.Module | nn.Parameter)
            }
            self.own.append(nn.ParameterDict(parts))

    def weights(self, progress: float) -> dict[str, float]:
        return {name: float(np.interp(progress, *knots.T)) for name, knots in self.schedules.items()}

    def counts(self, batches: list[Batch]) -> dict[str, float]:
        """Each term's count over all micro-batches of an update."""
        return {name: float(sum(map(term.denominator, batches))) for name, term in self.terms.items()}

    def forward(self, outputs: Outputs, counts: dict[str, float]) -> dict[str, Tensor]:
        """This micro-batch's sum for each term that the update counts at all."""
        sums = {}
        for name, term in self.terms.items():
            if counts[name]:
                sums[name] = total = term.loss(outputs, outputs.batch)
                if not (isinstance(total, Tensor) and total.dim() == 0):
                    if not (isinstance(total, int | float) and total == 0):  # as from an empty `sum()`
                        raise UserError(f"{term.key}: loss() must return one number, the sum, as a tensor")
                    sums[name] = torch.zeros((), device=outputs.layout.device)
        return sums
