"""Have the C library keep freed memory."""

import ctypes
import platform
from contextlib import suppress
from functools import cache

import numpy as np

from mfnas_jax._support.hardware import has_accelerator, memory_limit

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_MAX, _ARENA_MAX = -1, -2, -4, -8


@cache
def keep_freed_memory(huge_pages: bool = True) -> None:
    """Stop glibc from returning activations to the system, which would fault them in every step.

    This holds for the whole process: its memory stays at its peak, until it is released.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        for option, value in (
            (_MMAP_MAX, 0),
            (_TRIM_THRESHOLD, -1),
            (_TOP_PAD, 2**26),
            (_ARENA_MAX, 1),
        ):
            mallopt(option, value)
        # NumPy asks for huge pages. The heap keeps this block, which takes no memory until used.
        with suppress(MemoryError):
            np.empty(huge_pages * memory_limit() // 4, np.uint8)


def release_freed_memory() -> None:
    """Between networks. The next one's arrays seldom fit the gaps that the last one's left."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def prepare_for_cpu_training() -> None:
    """Call before JAX starts its threads: each that is already running keeps a heap of its own."""
    if not has_accelerator():
        keep_freed_memory()
