"""A supernet's gradients and logits, for any arch, without compiling again.

An arch of None runs every operation. BatchNorm always uses the batch's own statistics, since
running ones would belong to no one path.
"""

from itertools import product
from typing import Any, Protocol

import numpy as np
from jax import Array

from mfnas_jax.training.engines import segments
from mfnas_jax.training.engines.backprop import Pass
from mfnas_jax.training.engines.dataflow import build_program
from mfnas_jax.training.engines.segmented import check_memory, lanes_for
from mfnas_jax.training.step import Batch, Task, TrainState
from mfnas_jax.training.supernet.network import Supernet


class SupernetEngine(Protocol):
    def hold(self, vector: Any) -> Any:
        """A vector in the form that the other methods take fastest."""

    def gradients(self, params: Any, batch: Batch, arch: np.ndarray | None) -> tuple[Array, Any]:
        """The loss and its gradient. A batch without draws is not augmented."""

    def gate_gradients(self, params: Any, batch: Batch) -> Any:
        """A mixed supernet's gradient, of which only the gates' part need be right."""

    def logits(self, params: Any, arch: np.ndarray | None, images: np.ndarray) -> Array: ...


class SegmentedSupernet:
    """On a CPU. Every segment is compiled at the start, and an arch only selects among them."""

    def __init__(self, task: Task, supernet: Supernet) -> None:
        self._task, self._supernet, self._lanes = task, supernet, lanes_for(task)
        left_out = None if supernet.mixed else ()
        program = build_program(task.blueprint, task.layout, left_out=left_out)
        if supernet.mixed:
            check_memory(program, task.recipe.batch_size)
        whole = Pass(task, program, self._lanes, train=True)
        self._latest: tuple[bytes | None, Pass] = None, whole
        if supernet.mixed:
            self._to_gates = Pass(task, program, self._lanes, train=True, scales_only=True)
        else:  # a path sums at most one term, or gradient, for each edge
            shapes = {whole.dims[s.output] for s in whole.instructions if s.kind == "add"}
            counts = range(2, len(supernet.space.edges) + 1)
            self._lanes.load(segments.compiled, list(product([segments.adder], shapes, counts)))

    def _pass(self, arch: np.ndarray | None) -> Pass:
        if arch is not None and arch.tobytes() != self._latest[0]:
            task, chosen = self._task, arch.tolist()
            choices = self._supernet.choices.items()
            left_out = {path for path, (cell, edge, op) in choices if chosen[cell][edge] != op}
            program = build_program(task.blueprint, task.layout, left_out=left_out)
            check_memory(program, task.recipe.batch_size)
            self._latest = arch.tobytes(), Pass(task, program, self._lanes, True, warm=True)
        return self._latest[1]

    def hold(self, vector: Any) -> Any:
        return np.asarray(vector)

    def gradients(self, params: Any, batch: Batch, arch: np.ndarray | None) -> tuple[Array, Any]:
        return self._pass(arch).gradients(self._state(params), batch)[:2]

    def gate_gradients(self, params: Any, batch: Batch) -> Any:
        return self._to_gates.gradients(self._state(params), batch)[1]

    def logits(self, params: Any, arch: np.ndarray | None, images: np.ndarray) -> Array:
        return self._pass(arch).logits(self._state(params), images)

    def _state(self, params: Any) -> TrainState:
        return TrainState(self.hold(params), None, None)
