"""The gradient of one update, the same however the update is cut into micro-batches."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from asrkit.config.schema import Config
from asrkit.data.batch import Batch
from asrkit.data.plan import cut
from asrkit.errors import UserError
from asrkit.losses.combiner import Combiner
from asrkit.losses.outputs import Outputs
from asrkit.model.device import choose_precision
from asrkit.model.network import Network
from asrkit.training.optimizer import Optimizer

# A larger micro-batch is no faster on a CPU, which also gives no warning before its memory ends.
CPU_SECONDS = 120


@dataclass
class StepResult:
    counts: dict[str, float]
    weights: dict[str, float]
    sums: dict[str, Tensor] = field(default_factory=dict)
    encoder_gradients: dict[str, Tensor] = field(default_factory=dict)  # of each weighted term, if asked for


class Stepper:
    def __init__(self, config: Config, network: Network, combiner: Combiner):
        self.config, self.network, self.combiner = config, network, combiner
        self.device = network.features.mean.device
        self.precision = choose_precision(config.train.precision, self.device)
        own = dict(zip(combiner.terms, combiner.own, strict=True))
        self.optimizer = Optimizer(config.optim, network, own, self.precision == torch.float16)
        self.limit = CPU_SECONDS if self.device.type == "cpu" else float("inf")

    def backward(self, batch: Batch, progress: float, diagnose: bool = False) -> StepResult:
        """Leave the update's gradient in the parameters. Running out of GPU memory only cuts it finer."""
        seconds, groups = np.array([one.seconds for one in batch]), np.array([one.group for one in batch])
        while True:
            parts = cut(
                seconds, min(self.limit, seconds.sum() + len(batch)), groups, self.config.train.accumulate
            )
            self.optimizer.zero_grad()
            try:
                return self._accumulate([[batch[row] for row in rows] for rows in parts], progress, diagnose)
            except torch.OutOfMemoryError:
                if len(parts) == len(set(groups.tolist())):
                    longest = batch[int(seconds.argmax())]
                    raise UserError(
                        f"out of memory on {longest.utterance.id} ({longest.seconds:.0f} s); "
                        "lower data.max_seconds or sampling.group, or choose a smaller model"
                    ) from None
                self.limit = 0.7 * min(self.limit, max(seconds[rows].sum() for rows in parts))

    def probe(self, batch: Batch) -> None:
        """Try the plug-ins, without dropout."""
        both = torch.nn.ModuleList([self.network, self.combiner]).eval()
        self.combiner.probe(batch, lambda some: Outputs(self.network, some, self.config.augment, 0.0))
        both.train()

    def _accumulate(self, batches: list[Batch], progress: float, diagnose: bool) -> StepResult:
        result = StepResult(self.combiner.counts(batches), self.combiner.weights(progress))
        for batch in batches:
            with torch.autocast(self.device.type, self.precision, enabled=self.precision != torch.float32):
                sums = self.combiner(
                    Outputs(self.network, batch, self.config.augment, progress), result.counts
                )
            shares = {
                name: self.optimizer.scaler.scale(total * (result.weights[name] / result.counts[name]))
                for name, total in sums.items()
                if total.requires_grad and result.weights[name]
            }
            if diagnose:
                self._diagnose(shares, result.encoder_gradients)
            if shares:
                torch.autograd.backward(list(shares.values()))
            for name, total in sums.items():
                result.sums[name] = result.sums.get(name, 0) + total.detach()
        return result

    def _diagnose(self, shares: dict[str, Tensor], gradients: dict[str, Tensor]) -> None:
        """Extra backward passes over the same graph, which touch neither `.grad` nor any random state."""
        shared = [one for one in self.network.encoder.parameters() if one.requires_grad]
        for name, share in shares.items() if shared else ():
            parts = torch.autograd.grad(share, shared, retain_graph=True, materialize_grads=True)
            flat = torch.cat([part.flatten() for part in parts]) / self.optimizer.scaler.get_scale()
            gradients[name] = gradients.get(name, 0) + flat
