"""Matrix products of a few channels by very many pixels, in the forms that XLA runs fastest."""

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint

_RUN = 256  # numbers a channel; a block then stays in the cache while it is read several times


def count_blocks(rows: int, run: int, features: int) -> int:
    """Into how many equal blocks to cut `rows`, each of which has `run` numbers a channel.

    Every block gets a copy of the matrix, so one with many `features` needs longer blocks.
    """
    most = min(rows * run // max(_RUN, _RUN * features // 64), rows)
    return next((n for n in range(most, 1, -1) if rows % n == 0), 1)


def flat(x: Array) -> Array:
    """[channels, the rest]. A loop that is fused with a reshape finds its indices by division."""
    return lax.optimization_barrier(x).reshape(len(x), -1)


def stored(x: Array) -> Array:
    """Written to memory with its axes in this order, by the loop that computes it."""
    return lax.optimization_barrier(with_layout_constraint(x, Layout(tuple(range(x.ndim)))))


def mix(matrix: Array, blocks: Array) -> Array:
    """`matrix @ block`, for each block along the first axis."""
    # A product that is left to turn the matrix itself goes to a slower library.
    return lax.optimization_barrier(jnp.broadcast_to(matrix, (len(blocks), *matrix.shape))) @ blocks


def correlate(left: Array, right: Array) -> Array:
    """`left @ right.mT`, summed over the blocks.

    XLA turns the second matrix slowly, so that one is made the smaller.
    """
    if right.shape[-2] > left.shape[-2]:
        return correlate(right, left).mT
    return lax.optimization_barrier(jnp.einsum("...im,...jm->...ij", left, right)).sum(axis=0)
