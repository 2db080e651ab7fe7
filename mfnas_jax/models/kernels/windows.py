"""Sliding windows over the middle two axes of four, as lists of shifted views."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax


class Window(NamedTuple):
    size: int
    stride: int
    before: int  # padding above and to the left
    dilation: int = 1
    pads_in_memory: bool = True  # a CPU then reads the views with no test for the border

    def _padded(self, x: Array, before: int, after: int, fill: float = 0) -> Array:
        if not (before or after):
            return x
        pads = [(0, 0, 0), (before, after, 0), (before, after, 0), (0, 0, 0)]
        return self._stored(lax.pad(x, jnp.asarray(fill, x.dtype), pads))

    def _stored(self, x: Array) -> Array:
        return lax.optimization_barrier(x) if self.pads_in_memory else x

    @property
    def _span(self) -> int:
        return (self.size - 1) * self.dilation

    @property
    def _offsets(self) -> list[tuple[int, ...]]:
        return list(product(range(0, self._span + 1, self.dilation), repeat=2))

    def taps(self, x: Array, fill: float = 0) -> list[Array]:
        """For each position in the window, the input that each output pixel sees there."""
        (_, height, width, _), step = x.shape, self.stride
        inside = not self.before and self._span < step and not (height % step or width % step)
        padded = x if inside else self._padded(x, self.before, self._span - self.before, fill)
        return [padded[:, i : i + height : step, j : j + width : step] for i, j in self._offsets]

    def back_taps(self, y: Array) -> list[Array]:
        """For each position in the window, the output that sees each input pixel there, or 0.

        With a stride, a position sees only one pixel of each stride x stride block of the input,
        and the view has one entry a block.
        """
        lead, tail = (self._span - self.before) // self.stride, -(-self.before // self.stride)
        (_, height, width, _), padded = y.shape, self._padded(y, lead, tail)
        starts = ([lead - (at - self.before) // self.stride for at in x] for x in self._offsets)
        return [padded[:, i : i + height, j : j + width] for i, j in starts]

    def spread(self, terms: Sequence[Array], shape: Sequence[int]) -> Array:
        """Sum terms shaped like `back_taps`, each onto the input pixels that its position sees."""
        if self.stride == 1:
            return reduce(jnp.add, terms)
        phases: dict[tuple[int, ...], list[Array]] = {}
        for pair, term in zip(self._offsets, terms, strict=True):
            phases.setdefault(tuple((at - self.before) % self.stride for at in pair), []).append(
                term
            )
        channels, down, across, batch = terms[0].shape
        blocks = jnp.zeros(
            (channels, down, self.stride, across, self.stride, batch), terms[0].dtype
        )
        row, column = (lax.broadcasted_iota(jnp.int32, blocks.shape, axis) for axis in (2, 4))
        for (i, j), parts in phases.items():
            total = reduce(jnp.add, parts)
            total = self._stored(total) if len(parts) > 2 else total
            blocks = jnp.where((row == i) & (column == j), total[:, :, None, :, None], blocks)
        whole = blocks.reshape(channels, down * self.stride, across * self.stride, batch)
        return whole[:, : shape[1], : shape[2]]


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def max_pool(x: Array, window: Window) -> Array:
    return reduce(jnp.maximum, window.taps(x, -jnp.inf))


def _max_pool_gradient(window: Window, x: Array, g: Array) -> tuple[Array]:
    """Of tied maxima, the first takes the whole gradient, as in PyTorch."""
    best, *others = window.taps(x, -jnp.inf)
    winner = jnp.zeros(best.shape, jnp.int32)
    for position, view in enumerate(others, start=1):
        winner, best = jnp.where(view > best, position, winner), jnp.where(view > best, view, best)
    if not window.pads_in_memory:  # each of its views would otherwise find the winners again
        winner = lax.optimization_barrier(winner.astype(jnp.int8))
    pairs = enumerate(zip(window.back_taps(winner), window.back_taps(g), strict=True))
    return (window.spread([jnp.where(won == i, view, 0) for i, (won, view) in pairs], x.shape),)


max_pool.defvjp(lambda x, window: (max_pool(x, window), x), _max_pool_gradient)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def subsample(x: Array, stride: int) -> Array:
    return x[:, ::stride, ::stride]


subsample.defvjp(
    lambda x, stride: (subsample(x, stride), x),
    lambda stride, x, g: (Window(1, stride, 0).spread([g], x.shape),),
)
