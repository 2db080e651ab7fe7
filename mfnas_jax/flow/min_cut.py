"""Flow in a NAS-Bench-201 cell: the maximum s-t flow, found as the least cut (Definition 1)."""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax.spaces import Space


def cell_flows(space: Space, carried: Array) -> Array:
    """[..., cells], from the chosen edges' capacities [..., cells, edges]."""
    inner = itertools.product((True, False), repeat=space.nodes - 2)
    with_source = np.array([(True, *sides, False) for sides in inner])
    sources, targets = np.array(space.edges).T
    crossing = with_source[:, sources] & ~with_source[:, targets]  # [cuts, edges]
    cuts = sum(carried[..., edge, None] * crossing[:, edge] for edge in range(len(space.edges)))
    return jnp.min(cuts, axis=-1)


def solve(space: Space, capacity: Array) -> Array:
    """No cut shrinks when an edge grows, so each edge takes its widest operation."""
    return jnp.argmax(capacity, axis=-1).astype(jnp.int32)
