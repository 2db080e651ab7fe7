"""The flow of a whole architecture, and its maximum, in either space."""

from types import ModuleType

import jax.numpy as jnp
from jax import Array

from mfnas_jax.flow import min_cut, two_state
from mfnas_jax.flow.capacity import edge_capacities
from mfnas_jax.spaces import DartsSpace, Space


def _method(space: Space) -> ModuleType:
    return two_state if isinstance(space, DartsSpace) else min_cut


def cell_flows(space: Space, capacity: Array, archs: Array) -> Array:
    """The flow through each cell of `archs` [..., cells, edges], as [..., cells]."""
    return _method(space).cell_flows(space, edge_capacities(space, jnp.asarray(capacity), archs))


def flow_value(space: Space, capacity: Array, archs: Array) -> Array:
    """The flow through a chain of the cells, which is that of the narrowest (Proposition 1)."""
    return cell_flows(space, capacity, archs).min(axis=-1)


def solve(space: Space, capacity: Array) -> Array:
    """An arch of maximum flow (Eq. 5). `vmap` it to solve many capacity matrices at once."""
    capacity = jnp.asarray(capacity)
    carrying = jnp.where(jnp.arange(len(space.ops)) == space.none, -jnp.inf, capacity)
    return _method(space).solve(space, carrying)


def flow_ranking(space: Space, capacity: Array, archs: Array) -> tuple[Array, Array]:
    """The flow and the total capacity of each arch, as integers.

    Ties are common, and float sums in different orders would break them by rounding error. Units
    of 2^-24 hold every float32 capacity from 0.5 to 1 exactly.
    """
    carried = edge_capacities(space, jnp.round(capacity * 2**24).astype(jnp.int32), archs)
    return _method(space).cell_flows(space, carried).min(axis=-1), carried.sum(axis=(-2, -1))
