"""The one place that chooses how a step is run on the hardware at hand."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp

from mfnas_jax._support.display import Say, silent
from mfnas_jax._support.hardware import core_limit, memory_limit
from mfnas_jax.errors import one_line
from mfnas_jax.training.compilation.verdict import Check, has_failed, is_out_of_memory
from mfnas_jax.training.engines.checks import NETWORK, network_check, supernet_check
from mfnas_jax.training.engines.cuda_graph import TunedEngine, step_program
from mfnas_jax.training.engines.grouped import GroupedEngine
from mfnas_jax.training.engines.jitted import JittedEngine
from mfnas_jax.training.engines.segmented import SegmentedEngine
from mfnas_jax.training.recipes import Recipe
from mfnas_jax.training.step import Engine, Task
from mfnas_jax.training.supernet.jitted import JittedSupernet, TunedSupernet
from mfnas_jax.training.supernet.network import Supernet
from mfnas_jax.training.supernet.segmented import SegmentedSupernet, SupernetEngine

_COMPILER_BYTES = 3 * 2**30  # of the machine's memory, for each compilation under way
_COMPILER_CORES = 3  # that one keeps busy. More compilations only time the same kernels again.


def _has_bfloat16(device: Any) -> bool:
    # NVIDIA cards before Ampere (8.0) emulate it slowly.
    capability = str(getattr(device, "compute_capability", ""))
    return device.platform != "cpu" and capability.split(".")[0] not in ("5", "6", "7")


def compute_type(recipe: Recipe) -> Any:
    auto = recipe.precision == "auto" and _has_bfloat16(jax.local_devices()[0])
    return jnp.bfloat16 if auto or recipe.precision == "bfloat16" else jnp.float32


def is_tuned_for(device: Any) -> bool:
    nvidia = device.platform == "gpu" and "cuda" in device.client.platform_version.lower()
    return nvidia and os.environ.get("MFNAS_PLAIN", "") in ("", "0")


def _if_sound[T](check: Check | None, build: Callable[[], T], say: Say) -> T | None:
    """The tuned form, unless the card has failed the check or cannot run this one."""
    if check and not check.passes(say):
        return None
    try:
        return build()
    except jax.errors.JaxRuntimeError as error:
        if is_out_of_memory(error):
            raise
        say(f"Using the plain step, since the tuned one failed ({one_line(error)})")
        return None


def build_supernet(task: Task, supernet: Supernet, say: Say = silent) -> SupernetEngine:
    """On one device. Mixed edges stay in float32, where DARTS's small differences survive."""
    device = jax.local_devices()[0]
    dtype = jnp.float32 if supernet.mixed else compute_type(task.recipe)
    if is_tuned_for(device):
        parts = task, supernet, dtype, device
        if runs := _if_sound(supernet_check(*parts), TunedSupernet(*parts).compiled, say):
            return runs
    if device.platform == "cpu" and dtype == jnp.float32:
        return SegmentedSupernet(task, supernet)
    return JittedSupernet(task, supernet, dtype)


def _devices(task: Task, hosts: int = 1) -> list[Any]:
    """The most devices, the same number on each host, that divide the batch evenly."""
    local = jax.local_devices()
    count = max(n for n in range(1, len(local) + 1) if task.recipe.batch_size % (n * hosts) == 0)
    by_host = [jax.local_devices(host) for host in range(hosts)] if hosts > 1 else [local]
    return [device for own in by_host for device in own[:count]]


def _one_tuned_card(devices: Sequence[Any]) -> bool:
    return len(devices) == 1 and is_tuned_for(devices[0])


def build_engine(
    task: Task,
    trains: bool = True,
    hosts: int = 1,
    say: Say = silent,
    cores: Sequence[int] | None = None,
) -> Engine:
    """`cores` numbers the lanes that a recipe with groups may use on a CPU; by default, all."""
    devices, dtype = _devices(task, hosts), compute_type(task.recipe)
    if _one_tuned_card(devices):
        tuned = cache(partial(TunedEngine, task, devices[0], dtype, trains))
        check = network_check(task, dtype, devices[0], tuned) if trains else None
        if engine := _if_sound(check, tuned, say):
            return engine
    elif len(devices) == 1 and devices[0].platform == "cpu" and dtype == jnp.float32:
        grouped = task.recipe.group is not None or task.teacher_outputs > 0
        return GroupedEngine(task, trains, cores) if grouped else SegmentedEngine(task, trains)
    return JittedEngine(task, devices, dtype, trains)


def compile_ahead(task: Task) -> None:
    """Leave a task's step in the cache, if it is of the kind that is kept there."""
    devices, dtype = _devices(task), compute_type(task.recipe)
    if _one_tuned_card(devices) and not has_failed(NETWORK, dtype, devices[0]):
        with suppress(jax.errors.JaxRuntimeError):  # `build_engine` meets it again
            step_program(task, dtype).compile_ahead(devices[0])


def engine_ahead(task: Task, say: Say = silent) -> Callable[[], Engine]:
    """The part of `build_engine` that is safe beside a training. The result does the rest."""
    if _one_tuned_card(_devices(task)):
        compile_ahead(task)
        return partial(build_engine, task, say=say)
    engine = build_engine(task, say=say)
    return lambda: engine


def compile_threads(workers: int = 1) -> int:
    """How many candidates to compile at a time. A CPU needs its cores for the training itself."""
    if jax.local_devices()[0].platform == "cpu":
        return 1
    cores = round(core_limit() / _COMPILER_CORES)
    return max(min(cores, memory_limit() // (workers * _COMPILER_BYTES)), 1)
