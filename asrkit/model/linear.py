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
MIN_PRODUCTS = 12_000_000
EPSILON = 1e-5  # LayerNorm's default
aten = torch.ops.aten


def _repays_a_kernel(rows: int, weight: Tensor) -> bool:
    """oneDNN compiles one for each new shape. The encoder's rounded sizes come again; others seldom do."""
    return rows * weight.numel() >= MIN_PRODUCTS * (4 if rows % 32 else 1)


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
    """The norm's and SiLU's results are cheap to make again, and storing them would take half the memory."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, silu: bool, *norm: Tensor
    ) -> Tensor:
        ctx.silu = silu
        ctx.save_for_backward(x, weight, *norm)
        x = aten.layer_norm(x, x.shape[1:], *norm, EPSILON) if norm else x
        return _product(F.silu(x) if silu else x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        given, weight, *norm = ctx.saved_tensors
        needs_x, needs_weight, needs_bias, _, *needs_norm = ctx.needs_input_grad
        grad, grad_x, grad_weight, grad_norm = grad.contiguous(), None, None, [None] * len(norm)
        normed, *moments = aten.native_layer_norm(given, given.shape[1:], *norm, EPSILON) if norm else [given]
        if needs_weight:  # oneDNN copies a transposed first operand, so put the narrower one there.
            x = F.silu(normed) if ctx.silu else normed
            narrow_input = x.shape[1] < grad.shape[1]
            grad_weight = _product(x.T, grad.T).T if narrow_input else _product(grad.T, x.T)
            del x
        if needs_x or any(needs_norm):
            grad_x = _product(grad, weight.T)
            if ctx.silu:
                aten.silu_backward.grad_input(grad_x, normed, grad_input=grad_x)
            if norm:
                grad_x, *grad_norm = aten.native_layer_norm_backward(
                    grad_x, given, given.shape[1:], *moments, *norm, [needs_x, *needs_norm]
                )
        return grad_x, grad_weight, grad.sum(0) if needs_bias else None, None, *grad_norm


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    norm: nn.LayerNorm | None = None,
    silu: bool = False,
) -> Tensor:
    """x W^T + b, after x has passed through the norm and then SiLU, where those are asked for.

    Without gradients, SiLU overwrites its input.
    """
    plain = x.is_cpu and x.dtype == torch.float32 and x.dim() == 2 and not torch.is_autocast_enabled("cpu")
    compiling, learning = torch.compiler.is_compiling(), torch.is_grad_enabled()
    large = not torch.compiler.is_exporting() if compiling else _repays_a_kernel(len(x), weight)
    if (onednn := ONEDNN and plain and large) and learning and not compiling:
        return _OneDnnLinear.apply(
            x.contiguous(), weight, bias, silu, *((norm.weight, norm.bias) if norm else ())
        )
    x = norm(x) if norm else x
    x = F.silu(x, inplace=not learning) if silu else x
    if not onednn:
        return F.linear(x, weight, bias)
    return _OneDnnLinear.apply(x, weight, bias, False) if learning else _product(x.contiguous(), weight, bias)


class Linear(nn.Linear):
    def forward(self, x: Tensor, norm: nn.LayerNorm | None = None, silu: bool = False) -> Tensor:
        return linear(x, self.weight, self.bias, norm, silu)
