"""A supernet's gradients and logits, for any arch, without compiling again.

An arch of None runs every operation. BatchNorm always uses the batch's own statistics, since
running ones would belong to no one path.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax.kernels import cpu, plain
from mfnas_jax.models.layers import Chain, run_network
from mfnas_jax.models.network import Layers, to_variables
from mfnas_jax.models.supernet import Supernet
from mfnas_jax.training import pieces
from mfnas_jax.training.allocator import keep_freed_memory
from mfnas_jax.training.augment import network_input
from mfnas_jax.training.passes import Pass
from mfnas_jax.training.piecewise import check_memory
from mfnas_jax.training.program import build_program
from mfnas_jax.training.step import Batch, Task, TrainState, loss


class Runs(Protocol):
    def hold(self, vector: Any) -> Any:
        """A vector in the form that the other methods take fastest."""

    def gradients(self, params: Any, batch: Batch, arch: np.ndarray | None) -> tuple[Array, Any]:
        """The loss and its gradient. A batch without draws is not augmented."""

    def gate_gradients(self, params: Any, batch: Batch) -> Any:
        """A mixed supernet's gradient, of which only the gates' part need be right."""

    def logits(self, params: Any, arch: np.ndarray | None, images: np.ndarray) -> Array: ...


class InPieces:
    """On a CPU. Every piece is compiled at the start, and an arch only selects among them."""

    def __init__(self, task: Task, supernet: Supernet) -> None:
        keep_freed_memory()
        self._task, self._supernet, batch = task, supernet, task.recipe.batch_size
        self._stats = task.initial_state(0).stats
        self._input = partial(network_input, task.recipe, task.normalise, cpu.AXES)
        left_out = None if supernet.mixed else ()
        program = build_program(task.blueprint, task.layout, left_out=left_out)
        if supernet.mixed:
            check_memory(program, batch)
        whole = Pass(program, batch, train=True)
        self._latest: tuple[bytes | None, Pass] = None, whole
        if supernet.mixed:
            self._to_gates = Pass(program, batch, train=True, scales_only=True)
        else:  # a path sums at most one term, or gradient, for each edge
            for dims in {whole.dims[s.output] for s in whole.instructions if s.kind == "add"}:
                for count in range(2, len(supernet.space.edges) + 1):
                    pieces.adder(dims, count)

    def _pass(self, arch: np.ndarray | None) -> Pass:
        if arch is not None and arch.tobytes() != self._latest[0]:
            task, chosen = self._task, arch.tolist()
            choices = self._supernet.choices.items()
            left_out = {path for path, (cell, edge, op) in choices if chosen[cell][edge] != op}
            program = build_program(task.blueprint, task.layout, left_out=left_out)
            check_memory(program, task.recipe.batch_size)
            self._latest = arch.tobytes(), Pass(program, task.recipe.batch_size, True, warm=True)
        return self._latest[1]

    def hold(self, vector: Any) -> Any:
        return np.asarray(vector)

    def gradients(self, params: Any, batch: Batch, arch: np.ndarray | None) -> tuple[Array, Any]:
        return self._through(self._pass(arch), params, batch)

    def gate_gradients(self, params: Any, batch: Batch) -> Any:
        return self._through(self._to_gates, params, batch)[1]

    def _through(self, route: Pass, params: Any, batch: Batch) -> tuple[Array, Any]:
        state, x = TrainState(params, self._stats, None), self._input(batch.images, batch.draws)
        return route.gradients(self._task.recipe, state, x, batch)[:2]

    def logits(self, params: Any, arch: np.ndarray | None, images: np.ndarray) -> Array:
        state = TrainState(params, self._stats, None)
        return self._pass(arch).forward(state, self._input(images, None), None, None)[0][0]


class _Option(NamedTuple):
    """An operation that runs only if the arch chooses it."""

    path: str
    run: Callable[[Array], Array]
    x: Array


class InOneProgram:
    """On an accelerator. The arch is an input, and each edge is a `switch`."""

    def __init__(self, task: Task, supernet: Supernet, dtype: Any) -> None:
        self._task, self._supernet, self._dtype = task, supernet, dtype
        self._stats = task.initial_state(0).stats
        self._input = partial(network_input, task.recipe, task.normalise, plain.AXES)
        self._logits = jax.jit(self._run)
        self._gradients = jax.jit(
            jax.value_and_grad(lambda p, a, x, y: loss(task.recipe, [self._run(p, a, x)], y))
        )

    def _run(self, params: Array, arch: Array | None, images: Array) -> Array:
        variables = to_variables(self._task.layout, params, self._stats)

        def apply(path: str, chain: Chain, x: Any) -> Any:
            own = {collection: named.get(path, {}) for collection, named in variables.items()}

            def run(x: Array) -> Array:
                return Layers(chain).apply(own, x, True, mutable="batch_stats")[0]

            waits = arch is not None and path in self._supernet.choices
            return _Option(path, run, x) if waits else run(x)

        def add(parts: list[Any]) -> Array:
            if isinstance(parts[0], _Option):
                count = len(self._supernet.space.real_ops)
                parts = [
                    self._edge(arch, parts[i : i + count]) for i in range(0, len(parts), count)
                ]
            return reduce(jnp.add, parts)

        join = partial(jnp.concatenate, axis=-1)
        return run_network(self._task.blueprint, images.astype(self._dtype), apply, add, join)[0]

    def _edge(self, arch: Any, options: list[_Option]) -> Array:
        (cell, edge, _), x = self._supernet.choices[options[0].path], options[0].x
        result, branches = jax.eval_shape(options[0].run, x), [option.run for option in options]
        branches.insert(self._supernet.space.none, lambda x: jnp.zeros(result.shape, result.dtype))
        # Run again for the gradient: otherwise each branch would also write the others' residuals.
        return jax.checkpoint(lambda op, x: jax.lax.switch(op, branches, x))(arch[cell, edge], x)

    def hold(self, vector: Any) -> Any:
        return jnp.asarray(vector)

    def gradients(self, params: Any, batch: Batch, arch: np.ndarray | None) -> tuple[Array, Any]:
        return self._gradients(params, arch, self._input(batch.images, batch.draws), batch.labels)

    def gate_gradients(self, params: Any, batch: Batch) -> Any:
        return self.gradients(params, batch, None)[1]  # a program of its own is slow to compile

    def logits(self, params: Any, arch: np.ndarray | None, images: np.ndarray) -> Array:
        return self._logits(params, arch, self._input(images, None))
