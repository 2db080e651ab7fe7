"""A Gaussian process over architectures, fitted to a fixed-size memory of trials."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from mfnas_jax.controllers.memory import Memory
from mfnas_jax.spaces.base import AnyArray

_CHUNK = 2**18  # pairs of a trial and an arch that are scored at a time
_BLOCK = 16
_STEP = 0.2
_unfused = jax.lax.optimization_barrier  # fused with a loop, a product would run on one core

Views = tuple[Array, ...]
"""A matrix [features, num] for each way of looking at an arch. Loops vectorise along the archs."""


class Kernel(Protocol):
    @property
    def num_weights(self) -> int:
        """With none, the process keeps its prior variance and noise too."""

    @property
    def noise(self) -> float:
        """The variance of a score that the kernel is not expected to explain."""

    def views(self, archs: AnyArray) -> Views: ...

    def between(self, weights: Array, left: Views, right: Views) -> Array:
        """[left, right]."""

    def alone(self, views: Views) -> Array:
        """[num]: the diagonal of `between`."""


def squared_distances(left: Array, right: Array) -> Array:
    product = _unfused(jnp.matmul(left.T, right, precision="highest"))
    return (left * left).sum(axis=0)[:, None] + (right * right).sum(axis=0) - 2 * product


def initial_tuning(kernel: Kernel) -> Array:
    """The logarithms of factors on the prior variance, the noise and each of the weights."""
    return jnp.zeros(2 + kernel.num_weights, jnp.float32)


class Posterior(NamedTuple):
    prior: Callable[[Views, Views], Array]  # the covariance before any trial
    spread: Callable[[Views], Array]  # the variance before any trial
    noise: Array
    views: Views  # of the memory
    whitening: Array  # [size, size], the inverse Cholesky factor, zero for unused slots
    weights: Array  # [size], whitened scores

    def project(self, views: Views) -> Array:
        """[size, num]. Times `weights` it is the mean; times itself, the variance lost."""
        shared = _unfused(self.prior(self.views, views))
        return jnp.matmul(self.whitening, shared, precision="highest")

    def awaiting(self, views: Views, real: Array) -> "Posterior":
        """The same means, and the variances that will remain once these archs have scores."""
        known, both = self.project(views) * real, real & real[:, None]
        among = self.prior(views, views) - jnp.matmul(known.T, known, precision="highest")
        corner = inverse_cholesky(among * both + self.noise * jnp.eye(len(real))) * both
        with jax.default_matmul_precision("highest"):
            below = -corner @ known.T @ self.whitening
        return self._replace(
            views=tuple(map(jnp.hstack, zip(self.views, views, strict=True))),
            whitening=jnp.block([[self.whitening, jnp.zeros_like(known)], [below, corner]]),
            weights=jnp.pad(self.weights, (0, len(real))),
        )

    def predict(self, views: Views) -> tuple[Array, Array, Array]:
        """The mean and the variance of each arch, [num], and its projection, [num, size].

        In chunks: for a whole list the kernel's terms would fill tens of megabytes, which the
        system maps afresh, page by page, for every proposal.
        """
        num = views[0].shape[1]
        chunks = -(-num * len(self.weights) // _CHUNK)
        width = -(-num // chunks)

        def chunk(first: Array) -> tuple[Array, Array, Array]:
            part = tuple(jax.lax.dynamic_slice_in_dim(view, first, width, 1) for view in padded)
            projected = self.project(part)
            variance = self.spread(part) - jnp.square(projected).sum(axis=0)
            return self.weights @ projected, variance, projected.T

        padded = [jnp.pad(view, ((0, 0), (0, chunks * width - num))) for view in views]
        parts = jax.lax.map(chunk, width * jnp.arange(chunks))
        return jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:])[:num], parts)


def inverse_cholesky(matrix: Array) -> Array:
    """The inverse of the lower Cholesky factor, a few rows at a time.

    For the whole matrix LAPACK would start threads of its own, which spin while XLA's hold the
    cores: on a busy machine that takes a hundred times as long.
    """
    size = len(matrix)
    identity = jnp.eye(size + -size % _BLOCK, dtype=matrix.dtype)
    matrix = identity.at[:size, :size].set(matrix)

    def add_rows(block: Array, inverse: Array) -> Array:
        first = block * _BLOCK
        rows, units = (jax.lax.dynamic_slice_in_dim(x, first, _BLOCK) for x in (matrix, identity))
        known = rows @ inverse.T  # these rows of the factor, left of the diagonal block
        corner = jnp.linalg.cholesky(rows @ units.T - known @ known.T)
        scale = solve_triangular(corner, jnp.eye(_BLOCK, dtype=matrix.dtype), lower=True)
        return jax.lax.dynamic_update_slice_in_dim(
            inverse, scale @ (units - known @ inverse), first, 0
        )

    with jax.default_matmul_precision("highest"):
        inverse = jax.lax.fori_loop(0, len(matrix) // _BLOCK, add_rows, jnp.zeros_like(matrix))
    return inverse[:size, :size]


def _covariance(kernel: Kernel, tuning: Array, memory: Memory, views: Views) -> Array:
    """Of the scores in memory. An unused slot is independent of all others."""
    used, peers, factors = memory.used, memory.peers, jnp.exp(tuning)
    both = used & used[:, None]
    # Later rounds rank a stronger field, so each epoch count has an unknown offset of its own;
    # and a rank among few peers is a noisy one.
    several = (both & ~peers).any()
    noise = kernel.noise * factors[1] + several / jnp.maximum(peers.sum(axis=1), 1)
    shared = factors[0] * kernel.between(factors[2:], views, views) + several * peers
    return jnp.where(both, shared, 0) + jnp.diag(noise)


def fit(kernel: Kernel, tuning: Array, memory: Memory) -> Posterior:
    views, factors = kernel.views(memory.archs), jnp.exp(tuning)

    def prior(left: Views, right: Views) -> Array:
        return factors[0] * kernel.between(factors[2:], left, right)

    def spread(views: Views) -> Array:
        return factors[0] * kernel.alone(views)

    whitening = inverse_cholesky(_covariance(kernel, tuning, memory, views))
    whitening *= memory.used & memory.used[:, None]
    noise = kernel.noise * factors[1]
    return Posterior(prior, spread, noise, views, whitening, whitening @ memory.scores())


def tune(kernel: Kernel, tuning: Array, memory: Memory, steps: Array) -> Array:
    """Climb the marginal likelihood of the scores, under a standard normal prior on `tuning`.

    A few steps after each trial keep up with it, at a fraction of the cost of a fit from scratch.
    """
    if not kernel.num_weights:
        return tuning
    views, scores = kernel.views(memory.archs), memory.scores()

    def step(_: Array, tuning: Array) -> Array:
        covariance, pull_back = jax.vjp(lambda t: _covariance(kernel, t, memory, views), tuning)
        whitening = inverse_cholesky(covariance) * memory.used
        inverse = jnp.matmul(whitening.T, whitening, precision="highest")
        (slope,) = pull_back((jnp.outer(inverse @ scores, inverse @ scores) - inverse) / 2)
        # The bounds keep the covariance well enough conditioned for float32.
        return jnp.clip(tuning + _STEP * jnp.tanh(slope - tuning), -3, 3)

    return jax.lax.fori_loop(0, steps, step, tuning)
