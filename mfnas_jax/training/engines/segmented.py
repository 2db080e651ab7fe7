"""The step on a CPU, as a sequence of shared compiled segments."""

import math
from typing import Any

import numpy as np
from jax import Array

from mfnas_jax._support.hardware import memory_limit
from mfnas_jax.training.engines.backprop import Pass
from mfnas_jax.training.engines.dataflow import Program, build_program, step_bytes
from mfnas_jax.training.engines.lanes import Lanes
from mfnas_jax.training.engines.updates import update_program
from mfnas_jax.training.step import Batch, Task, TrainState

_FEWEST_IMAGES, _FEWEST_PIXELS = 16, 24 * 32 * 32  # of a group; the second only past two groups


def lanes_for(task: Task) -> Lanes:
    """The batch is halved while the halves stay efficient, however many cores there are."""
    size, groups = task.recipe.batch_size, 1
    pixels = math.prod(task.blueprint.image_shape[:2])
    while size % 2 == 0 and size // 2 >= _FEWEST_IMAGES:
        if groups > 1 and size // 2 * pixels < _FEWEST_PIXELS:
            break
        size, groups = size // 2, 2 * groups
    return Lanes(groups)


def check_memory(program: Program, batch: int) -> None:
    """A CPU process that runs out of memory is killed, so refuse before that happens."""
    need, limit = step_bytes(program, batch), 0.85 * memory_limit()
    if need > limit:
        raise MemoryError(
            f"a step needs about {need / 2**30:.1f} GiB of the {limit / 2**30:.1f} usable; "
            "lower the batch size or the image size"
        )


class SegmentedEngine:
    """Its state is NumPy arrays, from which each segment takes a view of its own weights."""

    def __init__(self, task: Task, trains: bool = True, lanes: Lanes | None = None) -> None:
        lanes = lanes or lanes_for(task)
        if trains:
            program = build_program(task.blueprint, task.layout, task.recipe.drop_path > 0)
            check_memory(program, task.recipe.batch_size)
            self._training = Pass(task, program, lanes, train=True)
            self._update = update_program(task, lanes.each[0])
        self._evaluation = Pass(task, build_program(task.blueprint, task.layout), lanes, False)

    def place(self, state: TrainState) -> TrainState:
        return state

    def fetch(self, state: TrainState) -> TrainState:
        return state

    def step(self, state: TrainState, batch: Batch, rate: float) -> tuple[TrainState, Array]:
        value, grads, moments = self._training.gradients(state, batch)
        stats = self._training.running_stats(state.stats, moments)
        return self._update(state, grads, stats, rate), value

    def logits(self, state: TrainState, images: np.ndarray) -> Any:
        return self._evaluation.logits(state, images)
