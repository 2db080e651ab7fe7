"""What this machine offers, found without starting JAX."""

import importlib.util
import os
from pathlib import Path

import psutil


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def memory_limit() -> int:
    """The bytes that this process may use: the machine's, or its container's if that is less."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else ""
    return min(psutil.virtual_memory().total, int(text) if text.isdigit() else 2**63)


def has_accelerator() -> bool:
    """Whether JAX has a plug-in for one, and leave to use it."""
    installed = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    return installed and os.environ.get("JAX_PLATFORMS") != "cpu"
