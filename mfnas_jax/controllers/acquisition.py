"""Choose a batch from a pool, by an upper bound on each arch's score."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax.controllers.posterior import Posterior, Views
from mfnas_jax.controllers.selection import best_index
from mfnas_jax.spaces import BLANK
from mfnas_jax.spaces.domains import Pool

_BATCH_MEMORY = 32
_LEVELS = 48
_WORST = -2.0  # a score below every rank's

Merit = Callable[[Array, Array], list[Array]]
"""(mean, standard deviation) -> scores for `best_index`; each is [pool]."""


def take_batch(
    pool: Pool, views: Views, posterior: Posterior, merit: Merit, size: int, count: Array
) -> Array:
    """Pick one at a time. Each pick settles the uncertainty around it, so a batch spreads out."""
    mean, variance, projected = posterior.predict(views)

    def take(row: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        archs, free, variance, earlier = carry
        best = best_index(free, merit(mean, jnp.sqrt(jnp.maximum(variance, 0))))
        archs = archs.at[row].set(jnp.where(free[best], pool.archs[best], BLANK))
        if size > 1:
            # Without the barrier, XLA multiplies a listed domain by itself, and then takes a row.
            picked = jax.lax.optimization_barrier(tuple(view[:, best, None] for view in views))
            (prior,) = posterior.prior(picked, views)
            shared = prior - projected @ projected[best] - earlier[:, best] @ earlier
            shared /= jnp.sqrt(jnp.maximum(variance[best], 0) + posterior.noise)
            # Past the last slot nothing more is learned about the batch, which keeps the cost flat.
            variance -= (row < len(earlier)) * jnp.square(shared)
            earlier = earlier.at[row].set(shared, mode="drop")
        return archs, free & (pool.ids != pool.ids[best]), variance, earlier

    blanks = jnp.full((size, *pool.archs.shape[1:]), BLANK, jnp.int32)
    earlier = jnp.zeros((min(size, _BATCH_MEMORY), len(mean)), mean.dtype)
    return jax.lax.fori_loop(0, count, take, (blanks, pool.free, variance, earlier))[0]


def front_gain(
    typical: np.ndarray, costs: Array, tried: Array, scores: Array
) -> Callable[[Array], Array]:
    """The area that each arch would add under the front of score against cost, given its score.

    `costs` is [pool]; `tried` and `scores` are the trials' costs and scores, -inf where unused.
    The cost axis has levels spread evenly over the distinct `typical` costs.
    """
    levels = np.quantile(np.unique(typical), np.linspace(0, 1, _LEVELS), method="nearest")
    bounds = np.append(levels[:-1], np.inf).astype(np.float32)[:, None]
    front = jnp.maximum(jnp.where(tried <= bounds, scores, -jnp.inf).max(axis=1), _WORST)
    return lambda score: (jnp.maximum(score - front[:, None], 0) * (costs <= bounds)).sum(axis=0)
