"""The one place that chooses how a step is run on the hardware at hand."""

from typing import Any

import jax
import jax.numpy as jnp

from mfnas_jax.training.piecewise import PiecewiseEngine
from mfnas_jax.training.step import Engine, Task
from mfnas_jax.training.whole import WholeEngine


def _has_bfloat16(device: Any) -> bool:
    # NVIDIA cards before Ampere (8.0) emulate it slowly.
    capability = str(getattr(device, "compute_capability", ""))
    return device.platform != "cpu" and capability.split(".")[0] not in ("5", "6", "7")


def build_engine(task: Task, trains: bool = True) -> Engine:
    """Use the most devices that divide the batch evenly."""
    devices, recipe = jax.local_devices(), task.recipe
    count = max(n for n in range(1, len(devices) + 1) if recipe.batch_size % n == 0)
    half = (
        _has_bfloat16(devices[0]) if recipe.precision == "auto" else recipe.precision == "bfloat16"
    )
    if devices[0].platform == "cpu" and count == 1 and not half:
        return PiecewiseEngine(task, trains)
    return WholeEngine(task, devices[:count], jnp.bfloat16 if half else jnp.float32, trains)
