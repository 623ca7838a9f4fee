"""A linear layer that multiplies with oneDNN on CPUs.

PyTorch sends fp32 matrix products to MKL, which runs at half speed on AMD processors. oneDNN ships in the
same wheel and uses the widest instructions of any make. The arithmetic is still fp32.
"""

import platform
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ONEDNN = platform.machine().lower() in ("x86_64", "amd64") and hasattr(torch.ops.mkldnn, "_linear_pointwise")
MIN_PRODUCTS = 12_000_000  # oneDNN compiles a kernel for each new shape; smaller products do not repay that.


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        grad = grad.contiguous()
        grad_weight = None
        if needs_weight:  # oneDNN copies a transposed first operand, so put the narrower one there.
            narrow_input = x.shape[1] < grad.shape[1]
            grad_weight = _product(x.T, grad.T).T if narrow_input else _product(grad.T, x.T)
        return _product(grad, weight.T) if needs_x else None, grad_weight, grad.sum(0) if needs_bias else None


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if ONEDNN and plain and x.dim() == 2 and len(x) * weight.numel() >= MIN_PRODUCTS:
        return _OneDnnLinear.apply(x.contiguous(), weight, bias)
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
