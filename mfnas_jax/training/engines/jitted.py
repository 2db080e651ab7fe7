"""The step as one compiled program: `jit` on one device, `pmap` across several."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from mfnas_jax.models.network import Network, flat_stats, to_variables
from mfnas_jax.training.augment import DRAWS, augment
from mfnas_jax.training.step import Batch, Task, TrainState, loss

_AXIS = "batch"


def example_batch(task: Task, size: int | None = None) -> Batch:
    """Noise in the shapes that a step takes, with no path dropped."""
    generator, size = np.random.default_rng(0), size or task.recipe.batch_size
    outputs = task.teacher_outputs
    return Batch(
        generator.integers(256, size=(size, *task.blueprint.image_shape), dtype=np.uint8),
        np.arange(size, dtype=np.int32) % 2,
        generator.random((size, DRAWS), np.float32),
        np.ones((size, task.layout.drop_paths), np.float32) if task.recipe.drop_path else None,
        generator.random((size, outputs), np.float32) if outputs else None,
    )


def loss_and_gradient(
    task: Task, network: Network, params: Array, stats: Array, x: Array, batch: Batch
) -> tuple[Array, Array, Array]:
    """The loss, its gradient and the new statistics. `x` is the batch as the network takes it."""

    def objective(params: Array) -> tuple[Array, Array]:
        variables = to_variables(task.layout, params, stats)
        logits, changed = network.apply(
            variables, x, True, batch.path_scales, mutable="batch_stats"
        )
        value = loss(task.recipe, logits, batch.labels, batch.teacher_logits)
        return value, flat_stats(task.layout, changed)

    (value, new_stats), grads = jax.value_and_grad(objective, has_aux=True)(params)
    return value, grads, new_stats


class JittedEngine:
    """Splits each batch over `devices`, with the same update as one device would make.

    If they span several hosts, each host gives `step` its own share of the batch.
    """

    def __init__(
        self,
        task: Task,
        devices: Sequence[Any],
        dtype: Any,
        trains: bool = True,
        evaluates: bool = True,
        options: dict[str, Any] | None = None,
    ) -> None:
        self._task, self._all_devices, self._dtype = task, list(devices), dtype
        self._devices = [d for d in devices if d.process_index == jax.process_index()]
        self._axis = _AXIS if len(devices) > 1 else None
        self._network, self._options = Network(task.blueprint, self._axis), options

        # Compile now, which may be in the background while another candidate trains.
        size = task.recipe.batch_size * len(self._devices) // len(devices)
        state, batch = self.place(task.initial_state(0)), self._shard(example_batch(task, size))
        if evaluates:
            self._logits = self._compile(self._evaluate, state, batch.images)
        if trains:
            rate = self._replicate(np.float32(0))
            self._step = self._compile(self._train, state, batch, rate, donate_argnums=0)

    def _compile(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if self._axis:
            mapped = jax.pmap(function, self._axis, devices=self._all_devices, **options)
            if self._devices != self._all_devices:  # a compiled form would want global arrays
                return mapped
            return mapped.lower(*arguments).compile()
        return jax.jit(function, **options).lower(*arguments).compile(self._options)

    def _train(self, state: TrainState, batch: Batch, rate: Array) -> tuple[TrainState, Array]:
        task = self._task
        x = augment(task.recipe, task.normalise, batch.images, batch.draws).astype(self._dtype)
        value, grads, stats = loss_and_gradient(task, self._network, *state[:2], x, batch)
        if self._axis:
            value, grads = jax.lax.pmean((value, grads), self._axis)
        return task.descend(state, grads, stats, rate), value

    def _evaluate(self, state: TrainState, images: Array) -> Any:
        variables = to_variables(self._task.layout, state.params, state.stats)
        return self._network.apply(variables, self._task.normalise(images).astype(self._dtype))

    def _shard(self, tree: Any) -> Any:
        if not self._axis:
            return tree
        return jax.tree.map(lambda x: x.reshape(len(self._devices), -1, *x.shape[1:]), tree)

    def _replicate(self, x: Any) -> Any:
        return np.broadcast_to(x, (len(self._devices), *np.shape(x))) if self._axis else x

    def place(self, state: TrainState) -> TrainState:
        # Copies, because the step donates its state and a CPU array can share the host's memory.
        copies = jax.tree.map(lambda x: np.array(self._replicate(x)), state)
        if not self._axis:
            return jax.device_put(copies, self._devices[0])
        mesh = jax.sharding.Mesh(np.array(self._devices), (_AXIS,))
        return jax.device_put(copies, jax.NamedSharding(mesh, jax.P(_AXIS)))

    def fetch(self, state: TrainState) -> TrainState:
        return jax.tree.map(lambda x: np.array(np.asarray(x)[0] if self._axis else x), state)

    def step(self, state: TrainState, batch: Batch, rate: float) -> tuple[TrainState, Array]:
        return self._step(state, self._shard(batch), self._replicate(np.float32(rate)))

    def logits(self, state: TrainState, images: np.ndarray) -> Array:
        return self._logits(state, self._shard(images))
