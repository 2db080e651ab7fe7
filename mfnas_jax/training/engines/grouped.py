"""The step on a CPU for a recipe with groups: each goes through one program, on its own.

The lanes meet only to average their gradients.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from mfnas_jax.models.kernels import cpu
from mfnas_jax.models.network import Network, to_variables
from mfnas_jax.training.augment import network_input
from mfnas_jax.training.compilation.programs import Program
from mfnas_jax.training.engines.dataflow import build_program
from mfnas_jax.training.engines.jitted import example_batch, loss_and_gradient
from mfnas_jax.training.engines.lanes import Lane, Lanes, mean_of
from mfnas_jax.training.engines.segmented import check_memory
from mfnas_jax.training.engines.updates import update_program
from mfnas_jax.training.step import Batch, Task, TrainState


def _programs(task: Task, threads: int) -> dict[str, Program]:
    """The gradient and the logits, of one group of images."""
    network, recipe = Network(task.blueprint, kernels=cpu), task.recipe

    def prepared(images: Array, draws: Any) -> Array:
        """The augmentation is quicker in the images' own order, and the layers in theirs."""
        x = network_input(recipe, task.normalise, cpu.AXES, images, draws)
        return cpu.stored(jax.lax.optimization_barrier(x))

    def gradient(params: Array, stats: Array, batch: Batch) -> tuple[Array, ...]:
        x = prepared(batch.images, batch.draws)
        return loss_and_gradient(task, network, params, stats, x, batch)

    def logits(params: Array, stats: Array, images: Array) -> tuple[Any]:
        variables = to_variables(task.layout, params, stats)
        return (network.apply(variables, prepared(images, None)),)

    weights, group = task.layout.initial(0), example_batch(task, group_size(task))
    identity = replace(task, recipe=replace(recipe, batch_size=len(group.labels))).identity()
    return {
        f.__name__: Program(f, (*weights, x), (f.__name__, identity, threads), cpu.COMPILER_OPTIONS)
        for f, x in ((gradient, group), (logits, group.images))
    }


def group_size(task: Task) -> int:
    """The recipe's, or the nearest below it that divides the batch. Never a tiny one."""
    batch, most = task.recipe.batch_size, task.recipe.group or task.recipe.batch_size
    return next((size for size in range(most, most // 4, -1) if batch % size == 0), batch)


class GroupedEngine:
    """Its state is NumPy arrays."""

    def __init__(self, task: Task, trains: bool = True, cores: Sequence[int] | None = None) -> None:
        group = group_size(task)
        self._lanes = lanes = Lanes(task.recipe.batch_size // group, cores)
        check_memory(build_program(task.blueprint, task.layout), group * len(lanes.each))
        programs = _programs(task, lanes.each[0].threads)

        def load(name: str, lane: Lane) -> Any:
            if name == "update":
                return update_program(task, lane)
            return programs[name].loaded(lane.device)

        self._runs = lanes.load(load, ["gradient", "logits", "update"] if trains else ["logits"])

    def _by_group(self, name: str, state: TrainState, batch: Any) -> list[Any]:
        """Each output of a program, as a tuple over the groups in their order."""

        def work(lane: int, groups: list[Any]) -> list[Any]:
            run, put = self._runs[lane][name], self._lanes.each[lane].put
            weights = put(state.params), put(state.stats)
            found = (run(*weights, *map(put, jax.tree.leaves(group))) for group in groups)
            return [list(map(np.asarray, outputs)) for outputs in found]

        return list(zip(*self._lanes.map(work, self._lanes.parts(batch)), strict=True))

    def place(self, state: TrainState) -> TrainState:
        return state

    def fetch(self, state: TrainState) -> TrainState:
        return state

    def step(self, state: TrainState, batch: Batch, rate: float) -> tuple[TrainState, Array]:
        batch = batch._replace(labels=np.asarray(batch.labels, np.int32))
        found = self._by_group("gradient", state, batch)
        value, grads, stats = map(mean_of, found)
        return self._runs[0]["update"](state, grads, stats, rate), value

    def logits(self, state: TrainState, images: np.ndarray) -> Any:
        return np.concatenate(self._by_group("logits", state, images)[0])
