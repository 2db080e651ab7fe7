"""A supernet on an accelerator. The arch is an input, and each edge is a `switch`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax.models.kernels import plain
from mfnas_jax.models.layers import Chain, run_network
from mfnas_jax.models.merged import MergedNetwork
from mfnas_jax.models.network import Layers, to_variables
from mfnas_jax.training.augment import network_input
from mfnas_jax.training.compilation.options import TUNED
from mfnas_jax.training.compilation.programs import Program, Runnable
from mfnas_jax.training.engines.jitted import example_batch
from mfnas_jax.training.step import Batch, Task, loss
from mfnas_jax.training.supernet.network import Supernet


class _Option(NamedTuple):
    """An operation that runs only if the arch chooses it."""

    path: str
    run: Callable[[Array], Array]
    x: Array


class JittedSupernet:
    """In XLA's own layers."""

    def __init__(
        self, task: Task, supernet: Supernet, dtype: Any, options: dict[str, Any] | None = None
    ) -> None:
        self._task, self._supernet, self._dtype, self._options = task, supernet, dtype, options
        self._stats = task.initial_state(0).stats
        self._input = partial(network_input, task.recipe, task.normalise, plain.AXES)

    def _forward(self, params: Array, arch: Array | None, images: Array) -> tuple[Array]:
        def defer(path: str, run: Callable[[Array], Array], x: Array) -> Any:
            waits = arch is not None and path in self._supernet.choices
            return _Option(path, run, x) if waits else run(x)

        def add(parts: list[Any]) -> Array:
            if isinstance(parts[0], _Option):
                count = len(self._supernet.space.real_ops)
                parts = [
                    self._edge(arch, parts[i : i + count]) for i in range(0, len(parts), count)
                ]
            return reduce(jnp.add, parts)

        return (self._walk(params, images.astype(self._dtype), defer, add),)

    def _walk(self, params: Array, images: Array, defer: Any, add: Any) -> Array:
        variables = to_variables(self._task.layout, params, self._stats)

        def apply(path: str, chain: Chain, x: Array) -> Any:
            own = {collection: named.get(path, {}) for collection, named in variables.items()}
            run = partial(Layers(chain).apply, own, train=True, mutable="batch_stats")
            return defer(path, lambda x: run(x)[0], x)

        join = partial(jnp.concatenate, axis=-1)
        return run_network(self._task.blueprint, images, apply, add, join)[0]

    def _backward(self, params: Array, arch: Array | None, x: Array, labels: Array) -> Any:
        def objective(params: Array) -> Array:
            return loss(self._task.recipe, self._forward(params, arch, x), labels)

        return jax.value_and_grad(objective)(params)

    def _compile(self, function: Runnable) -> Runnable:
        return jax.jit(function, compiler_options=self._options)

    @cached_property
    def _logits(self) -> Runnable:
        return self._compile(self._forward)

    @cached_property
    def _gradients(self) -> Runnable:
        return self._compile(self._backward)

    def _edge(self, arch: Any, options: list[_Option]) -> Array:
        (cell, edge, _), x = self._supernet.choices[options[0].path], options[0].x
        result, branches = jax.eval_shape(options[0].run, x), [option.run for option in options]
        branches.insert(self._supernet.space.none, lambda x: jnp.zeros(result.shape, result.dtype))
        # Run again for the gradient: otherwise each branch would also write the others' residuals.
        return jax.checkpoint(lambda op, x: jax.lax.switch(op, branches, x))(arch[cell, edge], x)

    def hold(self, vector: Any) -> Any:
        return jnp.asarray(vector)

    def gradients(self, params: Any, batch: Batch, arch: np.ndarray | None) -> tuple[Array, Any]:
        x = self._input(batch.images, batch.draws)
        value, grads = self._gradients(params, arch, x, batch.labels)
        return value, grads

    def gate_gradients(self, params: Any, batch: Batch) -> Any:
        return self.gradients(params, batch, None)[1]  # a program of its own is slow to compile

    def logits(self, params: Any, arch: np.ndarray | None, images: np.ndarray) -> Array:
        return self._logits(params, arch, self._input(images, None))[0]


class TunedSupernet(JittedSupernet):
    """On an NVIDIA card: merged, run as CUDA graphs, and kept in the cache."""

    def __init__(self, task: Task, supernet: Supernet, dtype: Any, device: Any) -> None:
        super().__init__(task, supernet, dtype)
        apart = () if supernet.mixed else supernet.choices
        self._network, self._device = MergedNetwork(task.blueprint, task.layout, apart), device
        order = self._network.orders[0]
        self._order, self._inverse = jnp.asarray(order), jnp.asarray(np.argsort(order))

    def _walk(self, params: Array, images: Array, defer: Any, add: Any) -> Array:
        return self._network.logits(params, self._stats, images, True, None, defer, add)[0][0]

    def programs(self) -> dict[str, Program]:
        task, supernet, batch = self._task, self._supernet, example_batch(self._task)
        arch = None if supernet.mixed else np.zeros(supernet.space.shape, np.int32)
        arguments = task.initial_state(0).params, arch, batch.images.astype(np.float32)
        identity = task.identity(), supernet.space.ops, supernet.mixed, self._dtype
        return {
            "_forward": Program(self._forward, arguments, ("forward", *identity), TUNED),
            "_backward": Program(
                self._backward, (*arguments, batch.labels), ("backward", *identity), TUNED
            ),
        }

    def _compile(self, function: Runnable) -> Runnable:
        return self.programs()[function.__name__].ready(self._device)

    def compiled(self) -> Self:
        """Both programs at once, rather than each when it is first needed."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda own: own.compile_ahead(self._device), self.programs().values()))
        self._gradients, self._logits = self._compile(self._backward), self._compile(self._forward)
        return self

    def gradients(self, params: Any, batch: Batch, arch: np.ndarray | None) -> tuple[Array, Any]:
        value, grads = super().gradients(jnp.take(params, self._order), batch, arch)
        return value, jnp.take(grads, self._inverse)

    def logits(self, params: Any, arch: np.ndarray | None, images: np.ndarray) -> Array:
        return super().logits(jnp.take(params, self._order), arch, images)
