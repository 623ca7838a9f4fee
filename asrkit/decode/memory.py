"""Keeping the process from creeping up in size over hours of batches, each of a new shape."""

import ctypes
import os
import platform

KERNELS = 32  # About what one batch needs. The default of 1,024 fills hundreds of megabytes.
M_MMAP_THRESHOLD = -3  # from glibc's malloc.h


def keep_few_kernels() -> None:
    """oneDNN and PyTorch's wrapper of it each read their limit once, before the first product."""
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(KERNELS))


def release_freed_memory() -> None:
    """Hand back the holes in glibc's heap, and keep arrays of over 8 MB, which make most, out of it."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 8 << 20)
        libc.malloc_trim(0)
