"""Attention with no padding: PyTorch's variable-length kernel on GPUs, and its like on CPUs."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn


def _sequences(bounds: Tensor, *packed: Tensor) -> Iterator[list[Tensor]]:
    """Views of each sequence's rows, as [1, heads, rows, ...]."""
    headed = [one.transpose(0, 1)[None] for one in packed]
    return ([one[:, :, start:end] for one in headed] for start, end in pairwise(bounds.tolist()))


@torch.library.custom_op("asrkit::attend", mutates_args=(), device_types="cpu")
def _forward(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor) -> tuple[Tensor, Tensor]:
    """The result, and the log-sum-exp of each query's scores."""
    results = _forward_shapes(q)
    for *inputs, out, total in _sequences(bounds, q, k, v, *results):
        out[:], total[:] = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*inputs)
    return results


@torch.library.custom_op("asrkit::attend_backward", mutates_args=(), device_types="cpu")
def _backward(tensors: list[Tensor], bounds: Tensor) -> list[Tensor]:
    """From the result's gradient, q, k, v and both results, to the gradients of q, k and v."""
    grads = _backward_shapes(tensors)
    for *inputs, q, k, v in _sequences(bounds, *tensors, *grads):
        q[:], k[:], v[:] = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward(
            *inputs, 0.0, False
        )
    return grads


def _forward_shapes(q: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    return q.new_empty(q.shape), q.new_empty(q.shape[:2], dtype=torch.promote_types(q.dtype, torch.float32))


def _backward_shapes(tensors: list[Tensor], *_: Tensor) -> list[Tensor]:
    return [one.new_empty(one.shape) for one in tensors[1:4]]


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:3], *output, inputs[3])


def _gradients(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    *saved, bounds = ctx.saved_tensors
    return *_backward([grad.contiguous(), *saved], bounds), None


_forward.register_fake(_forward_shapes)
_backward.register_fake(_backward_shapes)
_forward.register_autograd(_gradients, setup_context=_save)


def attend_unpadded(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, longest: int) -> Tensor:
    """[rows, heads, head size] in and out. Sequence i has the rows from bounds[i] to bounds[i + 1]."""
    if q.is_cpu:
        return _forward(q, k, v, bounds)[0]
    size, v = q.shape[-1], v.contiguous()  # Its gradient will be so, and a kernel may assume one layout.
    if size % 8:  # The kernel takes only such sizes.
        q, k, v = (F.pad(one, (0, -size % 8)) for one in (q, k, v))
    return cast(Tensor, varlen_attn(q, k, v, bounds, bounds, longest, longest, scale=size**-0.5))[..., :size]
