"""The capacity matrix, [cells, edges, ops] in float32, and its update (Eq. 6)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax.spaces import Space


def init_capacity(space: Space) -> Array:
    return jnp.zeros((*space.shape, len(space.ops)), jnp.float32)


def update_capacity(space: Space, capacity: Array, archs: Array, rewards: Array) -> Array:
    """Eq. 6: raise each live edge of `archs` [num, cells, edges] to exp(-(1 - reward)^2).

    A NaN reward, which marks a failed trial, changes nothing.
    """
    rewards = jnp.asarray(rewards, jnp.float32)
    # One at a time: a vectorised exp can round differently by position, and equal rewards must tie.
    level = jax.lax.map(lambda reward: jnp.exp(-jnp.square(1 - reward)), rewards)
    level = jnp.where(jnp.isnan(rewards), 0, level)
    live = space.canonical(jnp.asarray(archs))[..., None]
    used = (live == jnp.arange(len(space.ops))) & (live != space.none)
    return jnp.maximum(capacity, jnp.max(used * level[:, None, None, None], axis=0, initial=0))


def edge_capacities(space: Space, capacity: Array, archs: Array) -> Array:
    """The capacity of each chosen edge, [..., cells, edges]. `none` carries nothing."""
    chosen = jnp.zeros(np.shape(archs), capacity.dtype)
    for op in space.real_ops:  # a few selects fuse and vectorise, where a gather does not
        chosen = jnp.where(archs == op, capacity[..., op], chosen)
    return chosen
