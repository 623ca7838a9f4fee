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
    if torch.compiler.is_compiling():
        return torch.ops.asrkit.product(x, weight, bias)
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


# The compiler's rule for oneDNN's product wants constant weights, so it gets the product by another name.
_LIBRARY = torch.library.Library("asrkit", "DEF")
_LIBRARY.define(
    "product(Tensor x, Tensor weight, Tensor? bias) -> Tensor", tags=torch.Tag.needs_exact_strides
)
_LIBRARY.impl("product", lambda *given: torch.ops.mkldnn._linear_pointwise(*given, "none", [], ""), "CPU")
_LIBRARY.impl("product", lambda x, weight, _: x.new_empty(x.shape[0], weight.shape[0]), "Meta")


class _OneDnnLinear(torch.autograd.Function):
    """With `silu`, the input first passes through SiLU, whose result is made again rather than stored."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, silu: bool) -> Tensor:
        ctx.silu = silu
        ctx.save_for_backward(x, weight)
        return _product(F.silu(x) if silu else x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        given, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias, _ = ctx.needs_input_grad
        grad = grad.contiguous()
        grad_x = grad_weight = None
        if needs_weight:  # oneDNN copies a transposed first operand, so put the narrower one there.
            x = F.silu(given) if ctx.silu else given
            narrow_input = x.shape[1] < grad.shape[1]
            grad_weight = _product(x.T, grad.T).T if narrow_input else _product(grad.T, x.T)
        if needs_x:
            grad_x = _product(grad, weight.T)
            if ctx.silu:
                grad_x = torch.ops.aten.silu_backward(grad_x, given)
        return grad_x, grad_weight, grad.sum(0) if needs_bias else None, None


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, silu: bool = False) -> Tensor:
    """x W^T + b, or silu(x) W^T + b."""
    plain = x.is_cpu and x.dtype == torch.float32 and x.dim() == 2 and not torch.is_autocast_enabled("cpu")
    large = torch.compiler.is_compiling() or len(x) * weight.numel() >= MIN_PRODUCTS
    if ONEDNN and plain and large and not torch.compiler.is_exporting():
        return _OneDnnLinear.apply(x.contiguous(), weight, bias, silu)
    return F.linear(F.silu(x) if silu else x, weight, bias)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)

    def after_silu(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias, silu=True)
