"""The step on one NVIDIA card: a merged network, compiled once and run as one CUDA graph."""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax.models.merged import MergedNetwork
from mfnas_jax.training.augment import augment
from mfnas_jax.training.compilation.options import QUICK, TUNED
from mfnas_jax.training.compilation.programs import Program
from mfnas_jax.training.engines.jitted import example_batch
from mfnas_jax.training.step import Batch, Task, TrainState, loss


def step_program(task: Task, dtype: Any, network: MergedNetwork | None = None) -> Program:
    """One program trains and evaluates: a second would take longer to compile than it saved."""
    network = network or MergedNetwork(task.blueprint, task.layout)

    def step(state: TrainState, batch: Batch, rate: Array) -> tuple[Array, ...]:
        training = rate >= 0
        augmented = augment(task.recipe, task.normalise, batch.images, batch.draws)
        x = jnp.where(training, augmented, task.normalise(batch.images)).astype(dtype)

        def objective(params: Array) -> tuple[Array, tuple[Array, Array]]:
            logits, stats = network.logits(params, state.stats, x, training, batch.path_scales)
            value = loss(task.recipe, logits, batch.labels, batch.teacher_logits)
            return value, (logits[0], stats())

        (value, (logits, stats)), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
        return *task.descend(state, grads, stats, rate, network.orders[0]), value, logits

    arguments = task.initial_state(0), example_batch(task), np.float32(0)
    return Program(step, arguments, ("step", task.identity(), dtype), TUNED, donated=(0,))


def logits_program(task: Task, dtype: Any, network: MergedNetwork | None = None) -> Program:
    """For a model that only predicts."""
    network = network or MergedNetwork(task.blueprint, task.layout)

    def logits(params: Array, stats: Array, images: Array) -> tuple[Array]:
        return (network.logits(params, stats, task.normalise(images).astype(dtype), False)[0][0],)

    arguments = *task.layout.initial(0), example_batch(task).images
    return Program(logits, arguments, ("logits", task.identity(), dtype), QUICK)


class TunedEngine:
    """On the device, a state is in the merged network's order. A negative rate evaluates."""

    def __init__(self, task: Task, device: Any, dtype: Any, trains: bool = True) -> None:
        self._task, self._device, self._trains = task, device, trains
        network = MergedNetwork(task.blueprint, task.layout)
        self._run = (step_program if trains else logits_program)(task, dtype, network).ready(device)
        params, stats = network.orders
        self._orders = TrainState(params, stats, params)
        self._inverses = jax.tree.map(np.argsort, self._orders)

    def place(self, state: TrainState) -> TrainState:
        return jax.device_put(jax.tree.map(np.take, state, self._orders), self._device)

    def fetch(self, state: TrainState) -> TrainState:
        return jax.tree.map(np.take, jax.device_get(state), self._inverses)

    def step(self, state: TrainState, batch: Batch, rate: float) -> tuple[TrainState, Array]:
        params, stats, momentum, value, _ = self._run(state, batch, np.float32(rate))
        return TrainState(params, stats, momentum), value

    @cached_property
    def _unlabelled(self) -> Batch:
        return jax.device_put(example_batch(self._task), self._device)

    def logits(self, state: TrainState, images: np.ndarray) -> Array:
        if not self._trains:
            return self._run(state.params, state.stats, images)[0]
        spare = jax.device_put(state, self._device, may_alias=False)
        return self._run(spare, self._unlabelled._replace(images=images), np.float32(-1))[-1]
