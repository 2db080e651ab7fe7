"""The score after full training, modelled from the ranks after shorter ones.

With t from 0 at the shortest training to 1 at the full one, in logarithms of epochs,

    rank(arch, t) = short(arch) + t * (late(arch) + worth * size(arch)) + offset(t)

`short` and `late` are Gaussian processes. `worth` is there because small networks learn sooner,
so a short training understates what size brings. Its prior mean is positive at first, stays so
only as far as the short scores show that size helps, and longer trainings then correct it.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax.controllers.features import Feature, OnHost, log_size, typical_archs
from mfnas_jax.controllers.memory import Memory
from mfnas_jax.controllers.posterior import Kernel, Views, inverse_cholesky
from mfnas_jax.errors import InputError
from mfnas_jax.spaces import Domain, Space

_WIDEST_GAP = 3.0  # in natural logarithms of epochs, each of which size is worth one deviation for
_OFFSET = 25.0  # the variance of the mean rank at an epoch count, about which nothing is known
_JITTER = 0.02
_LEANEST = 0.75  # if the best trials are so many deviations smaller, size is worth nothing


class _Seen(NamedTuple):
    """Worked out once for each set of archs, since they take long to compile."""

    networks: Array
    views: Views
    sizes: Array

    def part(self, archs: slice) -> "_Seen":
        views = tuple(view[:, archs] for view in self.views)
        return _Seen(self.networks[archs], views, self.sizes[archs])


class _Fit(NamedTuple):
    whitening: Array  # [size, size]
    weights: Array  # [size], whitened residuals
    progress: Array  # [size], t
    worth: Array  # before the longer trainings


def _still_helps(sizes: Array, rewards: Array, among: Array) -> Array:
    """From 0 to 1. It falls if the best sixth of these trials are smaller than the half after them.

    The smallest networks of a space may be hopeless even where the largest are far from the best.
    """
    count, places = among.sum(), (among & (rewards > rewards[:, None])).sum(axis=1)
    best = among & (places < jnp.maximum(count // 6, 1))
    others = among & ~best & (places < jnp.maximum(2 * count // 3, 2))
    lead = jnp.where(others.any(), sizes.mean(where=best) - sizes.mean(where=others), 0)
    return jnp.clip(2 * (lead + _LEANEST), 0, 1)


class Forecaster(NamedTuple):
    space: Space
    kernel: Kernel
    shortest: int
    gap: float  # the logarithm of the full training's epochs over the shortest's
    size: Feature | None
    typical: Views

    @classmethod
    def over(
        cls, domain: Domain, kernel: Kernel, epochs: tuple[int, int] | None, size: OnHost | None
    ) -> "Forecaster":
        shortest, full = epochs or (1, 1)
        if not 0 < shortest <= full:
            raise InputError(f"epochs are those of the shortest and the full training: {epochs}")
        sized = log_size(domain, size) if size and full > shortest else None
        typical = kernel.views(typical_archs(domain)) if sized else ()
        return cls(domain.space, kernel, shortest, math.log(full / shortest), sized, typical)

    @property
    def _scale(self) -> float:
        """How much may change with training: the most that size is worth, and the doubt of it."""
        return min(self.gap, _WIDEST_GAP)

    def _seen(self, archs: Array, views: Views | None = None) -> _Seen:
        sizes = self.size.of(archs) if self.size else jnp.zeros(len(archs))
        return _Seen(self.space.canonical(archs), views or self.kernel.views(archs), sizes)

    def _trust(self, tuning: Array, trials: Memory, views: Views) -> Array:
        """From 0 to 1: whether the archs that resemble the better trials are the larger ones.

        It is judged over the whole domain. Among the trials alone, a search that favours size
        would find the two correlated just because both rise as it goes on. The first few trials
        can show little, and give size the benefit of the doubt.
        """
        if not self.size:
            return jnp.zeros(())
        promise = trials.scores() @ self.kernel.between(jnp.exp(tuning[2:]), views, self.typical)
        promise, sizes = promise - promise.mean(), self.size.sampled - self.size.sampled.mean()
        correlation = promise @ sizes / (jnp.linalg.norm(promise) * np.linalg.norm(sizes) + 1e-9)
        needed = 2.2 / len(sizes) ** 0.5 - 10 / jnp.maximum(trials.used.sum(), 1) ** 2
        return jnp.clip(10 * (correlation - needed), 0, 1)

    def _covariances(self, tuning: Array, left: _Seen, right: _Seen) -> tuple[Array, Array]:
        """Of `short` and of `late`. What the kernel cannot explain stays with the arch."""
        kernel, factors = self.kernel, jnp.exp(tuning)
        alike = kernel.between(factors[2:], left.views, right.views)
        same = (left.networks[:, None] == right.networks).all(axis=(2, 3))
        late = (self._scale / _WIDEST_GAP) * (alike + same) / 2
        return factors[0] * alike + kernel.noise * factors[1] * same, late

    def _fit(self, tuning: Array, trials: Memory, own: _Seen) -> _Fit:
        used, peers = trials.used, trials.peers
        lengths = jnp.log(jnp.maximum(trials.epochs / self.shortest, 1))
        progress = used * jnp.minimum(lengths / max(self.gap, 1e-9), self.gap > 0)
        sizes, later = own.sizes, trials.epochs > jnp.where(used, trials.epochs, 2**30).min()
        worth = self._scale * self._trust(tuning, trials, own.views)
        worth *= _still_helps(sizes, trials.rewards, used & ~later)
        short, late = self._covariances(tuning, own, own)
        late += jnp.outer(sizes, sizes) * (self._scale / 2) ** 2
        shared = short + jnp.outer(progress, progress) * late + _OFFSET * (peers & later)
        # A rank among few peers is a rough one, but after full training it is what counts.
        noise = _JITTER + later * (1 - progress) / jnp.maximum(peers.sum(axis=1), 1)
        both = used & used[:, None]
        whitening = inverse_cholesky(jnp.where(both, shared, 0) + jnp.diag(noise)) * both
        residuals = trials.scores() - worth * progress * sizes
        return _Fit(whitening, whitening @ residuals, progress, worth)

    def worth(self, tuning: Array, trials: Memory, views: Views) -> tuple[Array, Array]:
        """What a deviation of size adds by the end of a full training, and each trial's size."""
        if not self.size:
            return jnp.zeros(()), jnp.zeros(len(trials.archs))
        own = self._seen(trials.archs, views)
        fit = self._fit(tuning, trials, own)
        shown = fit.weights @ fit.whitening @ (fit.progress * own.sizes)
        return fit.worth + shown * (self._scale / 2) ** 2, own.sizes

    def forecast(self, tuning: Array, trials: Memory, archs: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation of each arch's rank after full training."""
        both, held = self._seen(jnp.concatenate([trials.archs, archs])), len(trials.archs)
        own, asked = both.part(slice(held)), both.part(slice(held, None))
        fit, sizes, factors = self._fit(tuning, trials, own), asked.sizes, jnp.exp(tuning)
        short, late = self._covariances(tuning, own, asked)
        doubt = (self._scale / 2) ** 2
        shared = short + fit.progress[:, None] * (late + doubt * jnp.outer(own.sizes, sizes))
        projected = jnp.matmul(fit.whitening, shared, precision="highest")
        alone = self.kernel.alone(asked.views)
        variance = factors[0] * alone + self.kernel.noise * factors[1]
        variance += self._scale / _WIDEST_GAP * (alone + 1) / 2
        variance += doubt * sizes**2 - jnp.square(projected).sum(axis=0)
        return fit.worth * sizes + fit.weights @ projected, jnp.sqrt(jnp.maximum(variance, 0))
