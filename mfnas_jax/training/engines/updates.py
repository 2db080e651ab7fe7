"""The optimiser's step on a CPU, for a state of NumPy arrays."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from mfnas_jax.models.kernels import cpu
from mfnas_jax.training.compilation.programs import Program
from mfnas_jax.training.engines.lanes import Lane
from mfnas_jax.training.step import Task, TrainState

Update = Callable[[TrainState, np.ndarray, np.ndarray, float], TrainState]
"""The next state, from the state, the gradient, the new statistics and the rate."""


def update_program(task: Task, lane: Lane) -> Update:
    def descend(params: Array, momentum: Array, grads: Array, rate: Array) -> tuple[Array, ...]:
        return task.descend(TrainState(params, None, momentum), grads, None, rate)[::2]

    vector = jax.ShapeDtypeStruct((task.layout.size("params"),), np.float32)
    whole = task.identity()  # of which SGD sees only the size, so that candidates share it
    seen = (whole.recipe, vector.shape) if task.recipe.optimizer == "sgd" else whole
    identity = "update", seen, lane.threads
    program = Program(descend, (*[vector] * 3, np.float32(0)), identity, cpu.COMPILER_OPTIONS)
    run = program.loaded(lane.device)

    def update(state: TrainState, grads: np.ndarray, stats: np.ndarray, rate: float) -> TrainState:
        given = state.params, state.momentum, grads, np.array(rate, np.float32)
        params, momentum = map(np.asarray, run(*map(lane.put, given)))
        return TrainState(params, stats, momentum)

    return update
