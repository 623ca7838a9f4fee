"""A device that holds no values shows where a GPU would make the host wait."""

from contextlib import nullcontext

import pytest
import torch
from tones import first_batch, make_job
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from asrkit.losses.outputs import Outputs


class NoWaits(TorchDispatchMode):
    """Reading a value fails by itself. This refuses blocking copies, and indices left on the host."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        tensors = [one for one in tree_leaves((args, result)) if isinstance(one, torch.Tensor) and one.dim()]
        assert len({one.device for one in tensors}) < 2 or kwargs.get("non_blocking"), func
        return result


@pytest.mark.parametrize(
    "more",
    [
        ["objective.attention.class_weights={一:2}", "objective.consistency.weight=0.1"],
        ["objective.tag={field:event,pooling:attentive}", "objective.bce={field:sounds,pos_weight:2}"],
        ["objective.triplet.field=kind", "objective.contrastive.field=kind", "objective.arcface.field=kind"],
        ["model.features=nemo", "model.stem_kind=depthwise", "model.positions=relative"],
    ],
)
def test_only_ctc_waits_for_the_device(corpus, monkeypatch, more):
    job = make_job(corpus, *more)
    batch, combiner = first_batch(job), job.stepper.combiner
    network = job.network.to("meta")
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch.nn.functional, "ctc_loss", lambda log_probs, *_, **__: log_probs.sum())
    with NoWaits():
        sums = combiner(Outputs(network, batch, job.config.augment, 0.5), combiner.counts([batch]))
        torch.autograd.backward(list(sums.values()))
    assert set(sums) == set(combiner.terms) and network.encoder.stem.out.weight.grad.is_meta
