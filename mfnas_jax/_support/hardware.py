"""What this machine offers, found without starting JAX, and how to leave its GPUs alone."""

import importlib.util
import os
import shutil
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import jax
import jax.extend.backend
import psutil
from jax._src.xla_bridge import backends_are_initialized  # any public question would start them

_STARTING = threading.RLock()  # JAX's backends belong to the whole process
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _control_groups(resource: str) -> Iterator[Path]:
    """This process's cgroups and all above them, since Slurm and systemd set limits part way up.

    Version 2 has one tree, and version 1 has one for each resource. A container sees only its own
    part of a tree, as the root, so the deeper folders may not exist.
    """
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, resources, path = line.split(":", 2)
        if not resources or resource in resources.split(","):
            own = PurePosixPath(path.lstrip("/"))
            tree = _CGROUPS / resource if resources else _CGROUPS
            yield from (tree / group for group in (own, *own.parents))


def _limit(group: Path, *names: str) -> list[int]:
    """The numbers in those of the files that exist; none if they say "max" or -1."""
    words = [
        w for name in names if (group / name).exists() for w in (group / name).read_text().split()
    ]
    return [int(word) for word in words] if all(map(str.isdigit, words)) else []


def core_limit() -> int:
    """The cores that this process can keep busy: a container may show more than it grants."""
    names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    quotas = filter(None, (_limit(group, *names) for group in _control_groups("cpu")))
    return min([len(usable_cores()), *(max(quota // period, 1) for quota, period in quotas)])


def memory_limit() -> int:
    """The bytes that this process may use: the machine's, or a cgroup's if that is less."""
    names = "memory.max", "memory.high", "memory.limit_in_bytes"
    limits = (n for g in _control_groups("memory") for name in names for n in _limit(g, name))
    return min([psutil.virtual_memory().total, *limits])


def has_accelerator() -> bool:
    """Whether JAX has a plug-in for one, and leave to use it."""
    installed = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    return installed and jax.config.jax_platforms != "cpu"  # type: ignore[attr-defined]


def visible_gpus() -> list[str]:
    """The GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        done = subprocess.run(query, capture_output=True, text=True)
        listed = None if done.returncode else done.stdout
    return [name for name in (listed or "").replace(",", " ").split() if name != "-1"]


def share_of[T](items: Sequence[T], worker: int, workers: int) -> Sequence[T]:
    """A worker's run of neighbouring items, or one item that it shares."""
    start = worker * len(items) // workers
    return items[start : max((worker + 1) * len(items) // workers, start + 1)]


def host_device() -> Any:
    """The CPU, unless `JAX_PLATFORMS` leaves it out. This starts JAX."""
    return jax.local_devices(backend="cpu" if "cpu" in jax.extend.backend.backends() else None)[0]


@contextmanager
def off_the_gpus() -> Iterator[None]:
    """Compute on the CPU. If JAX is not running, it starts with no GPU, and afresh afterwards."""
    with _STARTING, ExitStack() as afterwards:
        if not backends_are_initialized():
            before = jax.config.jax_platforms  # type: ignore[attr-defined]
            afterwards.callback(jax.extend.backend.clear_backends)
            afterwards.callback(jax.config.update, "jax_platforms", before)
            jax.config.update("jax_platforms", "cpu")
        with jax.default_device(host_device()):
            yield
