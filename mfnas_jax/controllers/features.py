"""What is known of an arch before its trial, such as its size, in a form that `jit` can use."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax.controllers.candidates import scored_whole
from mfnas_jax.errors import InputError
from mfnas_jax.spaces import Domain, ListedDomain
from mfnas_jax.spaces.base import AnyArray
from mfnas_jax.spaces.domains import Pool

OnHost = Callable[[np.ndarray], np.ndarray]
"""archs [num, cells, edges] -> [num], in NumPy."""

_SAMPLE, _FEWEST = 1024, 64


class Feature(NamedTuple):
    of: Callable[[Array], Array]  # archs -> [num]
    on_host: OnHost
    sampled: np.ndarray  # its values on `typical_archs`
    listed: np.ndarray | None = None  # and on each member of a listed domain

    def of_pool(self, pool: Pool) -> Array:
        if self.listed is None:
            return self.of(pool.archs)
        return jnp.asarray(self.listed).at[pool.ids].get(mode="clip")


def typical_archs(domain: Domain) -> np.ndarray:
    """A fixed sample of the domain, or of its space if the limits leave too few of that."""
    generator, space = np.random.RandomState(0), domain.space
    if isinstance(domain, ListedDomain):
        return domain.archs[generator.permutation(domain.size)[:_SAMPLE]]
    counts = [len(options) for options in space.decisions]
    archs = space.canonical(space.compose(generator.randint(counts, size=(_SAMPLE, len(counts)))))
    within = archs = archs[space.is_valid(archs)]
    for limit in domain.limits:
        within = within[limit.admits(space, within)]
    return within if len(within) >= _FEWEST else archs


def _known(name: str, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values := np.asarray(values, float)).all():
        raise InputError(f"{name} must be a finite number for every candidate")
    return values


def exact(domain: Domain, measure: OnHost) -> Feature:
    """Looked up in a listed domain. In an open one, the compiled program calls the host."""
    sampled = np.asarray(measure(typical_archs(domain)), np.float32)
    if isinstance(domain, ListedDomain):
        listed = np.asarray(measure(domain.archs), np.float32)

        def look_up(archs: Array) -> Array:
            return jnp.asarray(listed).at[domain.index(archs)].get(mode="clip")

        return Feature(look_up, measure, sampled, listed)

    def on_host(archs: np.ndarray) -> np.ndarray:
        archs, values = np.asarray(archs), np.zeros(len(archs), np.float32)
        if (valid := domain.space.is_valid(archs)).any():
            values[valid] = measure(archs[valid])
        return values

    def call(archs: Array) -> Array:
        shape = jax.ShapeDtypeStruct((len(archs),), jnp.float32)
        return jax.pure_callback(on_host, shape, archs, vmap_method="sequential")

    return Feature(call, measure, sampled)


def ranked(domain: Domain, name: str, measure: OnHost) -> Feature:
    """The share of typical archs that have less of the measure, from 0 to 1. Ties count half."""
    typical = np.sort(_known(name, measure(typical_archs(domain))))

    def share(archs: np.ndarray) -> np.ndarray:
        values = _known(name, measure(archs))
        below, up_to = (np.searchsorted(typical, values, side) for side in ("left", "right"))
        return (below + up_to) / (2 * len(typical))

    return exact(domain, share)


def log_size(domain: Domain, size: OnHost) -> Feature:
    """The logarithm of a size, standardised over the domain.

    Its unit is at least a doubling. A tight limit leaves sizes that differ little, and those
    differences are worth no more for that.

    Counting a network's parameters is too slow for each pool of a large domain. There the
    logarithm is fitted as a sum over edges, which is close enough to say which is larger.
    """

    def logarithm(archs: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(_known("size", size(archs)), 1e-30))

    archs = typical_archs(domain)
    typical = logarithm(archs)
    centre, spread = typical.mean(), max(typical.std(), np.log(2))
    if scored_whole(domain):
        return exact(domain, lambda archs: (logarithm(archs) - centre) / spread)
    edges, columns = np.arange(archs[0].size), len(domain.space.ops) + 1
    canonical = domain.space.canonical
    design = np.eye(columns)[canonical(archs)].reshape(len(archs), -1)
    ridge = design @ design.T + 0.1 * np.eye(len(archs))
    effects = design.T @ np.linalg.solve(ridge, (typical - centre) / spread)
    effects = effects.reshape(len(edges), columns).astype(np.float32)

    def total(archs: AnyArray) -> AnyArray:
        picks = canonical(archs).reshape(len(archs), -1)
        return archs.__array_namespace__().asarray(effects)[edges, picks].sum(axis=1)

    return Feature(total, total, total(archs))
