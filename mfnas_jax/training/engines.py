"""The one place that chooses how a step is run on the hardware at hand."""

from typing import Any

import jax
import jax.numpy as jnp

from mfnas_jax.models.supernet import Supernet
from mfnas_jax.recipes import Recipe
from mfnas_jax.training.piecewise import PiecewiseEngine
from mfnas_jax.training.step import Engine, Task
from mfnas_jax.training.supernet_passes import InOneProgram, InPieces, Runs
from mfnas_jax.training.whole import WholeEngine


def _has_bfloat16(device: Any) -> bool:
    # NVIDIA cards before Ampere (8.0) emulate it slowly.
    capability = str(getattr(device, "compute_capability", ""))
    return device.platform != "cpu" and capability.split(".")[0] not in ("5", "6", "7")


def compute_type(recipe: Recipe) -> Any:
    auto = recipe.precision == "auto" and _has_bfloat16(jax.local_devices()[0])
    return jnp.bfloat16 if auto or recipe.precision == "bfloat16" else jnp.float32


def build_supernet(task: Task, supernet: Supernet) -> Runs:
    """On one device. Mixed edges stay in float32, where DARTS's small differences survive."""
    dtype = jnp.float32 if supernet.mixed else compute_type(task.recipe)
    if jax.local_devices()[0].platform == "cpu" and dtype == jnp.float32:
        return InPieces(task, supernet)
    return InOneProgram(task, supernet, dtype)


def build_engine(task: Task, trains: bool = True, hosts: int = 1) -> Engine:
    """Use the most devices, the same number on each host, that divide the batch evenly."""
    local, recipe, dtype = jax.local_devices(), task.recipe, compute_type(task.recipe)
    count = max(n for n in range(1, len(local) + 1) if recipe.batch_size % (n * hosts) == 0)
    if local[0].platform == "cpu" and count * hosts == 1 and dtype == jnp.float32:
        return PiecewiseEngine(task, trains)
    by_host = [jax.local_devices(host) for host in range(hosts)] if hosts > 1 else [local]
    return WholeEngine(task, [d for own in by_host for d in own[:count]], dtype, trains)
