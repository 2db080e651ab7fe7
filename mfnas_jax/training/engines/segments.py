"""Small compiled programs that every candidate of a search shares, and that the cache keeps.

A segment is one layer at one shape, with any ReLU before it. A space has a few dozen, so after the
first candidates nothing is left to compile. A segment's gradient is computed from its input alone.
Each program takes and returns a flat list of arrays, without the arguments that are None.
"""

from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax._support.hardware import core_limit
from mfnas_jax.models import layers
from mfnas_jax.models.kernels import cpu
from mfnas_jax.models.layers import Chain
from mfnas_jax.models.layout import COLLECTIONS, Layout, Shape, chain_shape
from mfnas_jax.models.network import Layers, to_variables
from mfnas_jax.training.augment import DRAWS, Normalisation, network_input
from mfnas_jax.training.compilation.programs import Program, Runnable
from mfnas_jax.training.engines.lanes import Lane
from mfnas_jax.training.recipes import Recipe
from mfnas_jax.training.step import loss

Traced = tuple[Callable[..., Any], tuple[Any, ...]]
"""A function, and the shapes of its arguments."""
Order = tuple[Any, ...]
"""A function of this module that returns a `Traced`, and then its arguments."""
Dims = tuple[int, ...]

_CACHED = 1024  # far more than one search needs, and a bound for a process that runs many


@lru_cache(_CACHED * core_limit())
def compiled(order: Order, lane: Lane) -> Runnable:
    build, *given = order
    (function, arguments), identity = build(*given), (build.__name__, given, lane.threads)
    return Program(function, arguments, identity, cpu.COMPILER_OPTIONS).loaded(lane.device)


def cut(chain: Chain) -> list[Chain]:
    """A chain's segments. An activation joins the layer after it, a dropped path the one before.

    BatchNorm and branches always begin a segment, since the groups of a batch may meet there.
    """
    segments: list[Chain] = []
    for layer in chain:
        last = segments[-1] if segments else (None,)
        activated = isinstance(last[-1], layers.Relu | layers.HardSwish) and not meets(layer)
        if segments and (activated or isinstance(layer, layers.DropPath)):
            segments[-1] += (layer,)
        else:
            segments.append((layer,))
    return segments


def meets(layer: layers.Layer | None) -> bool:
    """Whether a layer needs the statistics of the whole batch."""
    inner = sum(layer.branches, ()) if isinstance(layer, layers.Concat) else ()
    return isinstance(layer, layers.Norm) or any(map(meets, inner))


def _spec(*shape: int, dtype: Any = np.float32) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)


class Own(NamedTuple):
    """What a segment takes besides images. Each is None if it has no use for it."""

    params: Any
    moments: Any  # BatchNorm's means, then its variances
    scales: Any  # of a dropped path


class Segment(NamedTuple):
    chain: Chain
    shape: Shape  # of its input
    batch: int

    @property
    def layout(self) -> Layout:
        layout = Layout()
        layout.add("segment", self.chain, self.shape)
        return layout

    def specs(self) -> tuple[Own, Any, Any]:
        """Of its own arguments, its input and its output."""
        sizes = *map(self.layout.size, COLLECTIONS), self.layout.drop_paths and self.batch
        x, y = (_spec(c, h, w, self.batch) for h, w, c in (self.shape, self.output_shape))
        y = _spec(self.batch, len(y)) if isinstance(self.chain[-1], layers.Classify) else y
        return Own(*(_spec(size) if size else None for size in sizes)), x, y

    @property
    def output_shape(self) -> Shape:
        return chain_shape(self.chain, self.shape)

    def run(self, own: Own, x: Array) -> Array:
        flat = (np.zeros(0) if vector is None else vector for vector in own[:2])
        variables = {c: v.get("segment", {}) for c, v in to_variables(self.layout, *flat).items()}
        scales = None if own.scales is None else iter([own.scales])
        return Layers(self.chain, cpu).apply(variables, x, False, scales)  # type: ignore[return-value]


def forward(segment: Segment, addends: int) -> Traced:
    """(own, x, *addends) -> y plus the addends.

    A sum costs little inside the loop that writes y, and two passes over memory outside it.
    """
    own, x, y = segment.specs()

    def total(own: Own, x: Array, *others: Array) -> Array:
        return reduce(jnp.add, others, segment.run(own, x))

    return total, (own, x, *[y] * addends)


def moments(dims: Dims) -> Traced:
    return cpu.moments, (_spec(*dims),)


def _dropped(own: Own, g: Array) -> Array:
    return g if own.scales is None else g * own.scales


def gradient_moments(segment: Segment) -> Traced:
    """(own, x, y's gradient) -> what BatchNorm's `backward` needs of every group."""
    return lambda own, x, g: cpu.gradient_moments(x, own.moments, _dropped(own, g)), segment.specs()


def backward(segment: Segment, to_params: bool, to_input: bool, addends: int) -> Traced:
    """(own, x, y's gradient, the pooled `gradient_moments`, *addends) -> the wanted gradients.

    The addends are the gradients that x's other readers have already sent it.
    """
    own, x, y = segment.specs()

    def run(own: Own, params: Array, x: Array) -> Array:
        params = params if to_params else jax.lax.stop_gradient(params)
        return segment.run(own._replace(params=params), x if to_input else jax.lax.stop_gradient(x))

    def gradients(own: Own, x: Array, g: Array, pooled: Any, *others: Array) -> Any:
        if pooled is None:
            # The forward pass is traced here too, and the compiler drops all that is not needed.
            d_params, dx = jax.vjp(partial(run, own), own.params, x)[1](g)
        else:
            given = x, own.params[: len(x)], own.moments, _dropped(own, g), pooled
            dx, *both = cpu.norm_gradients(*given, layers.Norm.epsilon)
            d_params = jnp.concatenate(both)
        return d_params if to_params else None, reduce(jnp.add, others, dx) if to_input else None

    return gradients, (own, x, y, own.moments, *[x] * addends)


def adder(dims: Dims, count: int) -> Traced:
    return lambda *parts: reduce(jnp.add, parts), (_spec(*dims),) * count


def joiner(shapes: tuple[Dims, ...]) -> Traced:
    return lambda *parts: jnp.concatenate(parts), tuple(_spec(*shape) for shape in shapes)


def first_input(recipe: Recipe, normalise: Normalisation, shape: Shape, drawn: bool) -> Traced:
    """(images, draws) -> the network's input, for a recipe whose batch is one group."""
    images = _spec(recipe.batch_size, *shape, dtype=np.uint8)
    draws = _spec(recipe.batch_size, DRAWS) if drawn else None
    return lambda *given: network_input(recipe, normalise, cpu.AXES, *given), (images, draws)


def last_gradient(recipe: Recipe, classes: int, heads: int) -> Traced:
    """(each head's logits, labels) -> the loss, and its gradient for each head."""
    logits = [_spec(recipe.batch_size, classes)] * heads
    gradient = jax.value_and_grad(lambda logits, labels: loss(recipe, logits, labels))
    return gradient, (logits, _spec(recipe.batch_size, dtype=np.int32))
