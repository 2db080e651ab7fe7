"""What this machine offers, found without starting JAX."""

import importlib.util
import os
from pathlib import Path

import jax
import psutil


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _container_limit(name: str) -> list[int]:
    path = Path("/sys/fs/cgroup", name)
    words = path.read_text().split() if path.exists() else []
    return [int(word) for word in words] if all(map(str.isdigit, words)) else []


def core_limit() -> int:
    """The cores that this process can keep busy: a container may show more than it grants."""
    quota, period = _container_limit("cpu.max") or (2**31, 1)
    return min(len(usable_cores()), max(quota // period, 1))


def memory_limit() -> int:
    """The bytes that this process may use: the machine's, or its container's if that is less."""
    return min([psutil.virtual_memory().total, *_container_limit("memory.max")])


def has_accelerator() -> bool:
    """Whether JAX has a plug-in for one, and leave to use it."""
    installed = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    return installed and jax.config.jax_platforms != "cpu"  # type: ignore[attr-defined]
