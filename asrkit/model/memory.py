"""The process's memory on a CPU, where every batch has a new shape."""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4  # from glibc's malloc.h
GLIBC = platform.libc_ver()[0] == "glibc"


def keep_few_kernels(products: int = 256, convolutions: int = 64) -> None:
    """oneDNN and PyTorch's wrapper of it keep half a megabyte for each shape, by default for 1,024 of them.

    Each reads its limit once, before the first product, so the first call decides.
    """
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", str(products))
    os.environ.setdefault("LRU_CACHE_CAPACITY", str(convolutions))


def keep_freed_memory() -> None:
    """Stop glibc from returning large tensors' pages to the kernel, only to fault them in again next step."""
    if GLIBC:
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def keep_some_freed_memory() -> None:
    """The same for decoding, within bounds that suit a process which has other work too."""
    if GLIBC:
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)


def release_freed_memory() -> None:
    """Hand back the holes in glibc's heap, and keep arrays of over 8 MB, which make most, out of it."""
    if GLIBC:
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 8 << 20)
        libc.malloc_trim(0)
