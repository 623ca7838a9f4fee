"""Choosing the device and its precision, and moving data there."""

import numpy as np
import torch
from torch import Tensor

from asrkit.errors import UserError


def choose_device(name: str | None) -> torch.device:
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
    known = ["cpu", *["cuda"][:cards], *(f"cuda:{index}" for index in range(cards))]
    if name not in known:
        raise UserError(f"device={name}: not available here; choose from {', '.join(known)}")
    if name != "cpu":
        # By default cuDNN rounds fp32 to 10 bits in some kernels, chosen by the batch's shape.
        torch.backends.cudnn.allow_tf32 = False
        # Its attention, PyTorch's first choice on recent cards, builds a plan for each shape, which is slow.
        torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device(name)


def choose_precision(name: str | None, device: torch.device) -> torch.dtype:
    """bf16 from Ampere on, fp16 on older cards, and fp32 on CPUs."""
    if name is None and device.type == "cuda":
        name = "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16"
    return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(name or "", torch.float32)


def put(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """The array on the device. Only a copy from pinned memory lets the host run on meanwhile."""
    tensor = torch.as_tensor(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def pinned(wave: np.ndarray, device: torch.device) -> np.ndarray:
    """The wave in memory that `put` need not copy first. For a loader's threads."""
    if device.type != "cuda":
        return wave
    with torch.cuda.device(device):  # A new thread would take memory on the first card.
        return torch.as_tensor(wave).pin_memory().numpy()
