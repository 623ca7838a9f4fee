"""Keeping the process from creeping up in size over hours of batches, each of a new shape."""

import ctypes
import os
import platform

KERNELS = 64  # A batch needs about twenty. The default of 1,024 fills half a gigabyte.


def keep_few_kernels() -> None:
    """oneDNN and PyTorch's wrapper of it each read their limit once, before the first product."""
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(KERNELS))


def release_freed_memory() -> None:
    """glibc otherwise keeps the holes in its heap, which few later arrays fit exactly."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
