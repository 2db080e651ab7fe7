"""A kernel with a term for the user's own cheap score."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax.controllers.features import Feature
from mfnas_jax.controllers.posterior import Kernel, Views
from mfnas_jax.spaces.base import AnyArray


class TrendKernel(NamedTuple):
    """Adds a line in the rank of `feature`. Its slope is learned, and may be zero or negative."""

    inner: Kernel
    feature: Feature

    @property
    def num_weights(self) -> int:
        return self.inner.num_weights

    @property
    def noise(self) -> float:
        return self.inner.noise

    def views(self, archs: AnyArray) -> Views:
        on_host = isinstance(archs, np.ndarray)
        shares: AnyArray = (self.feature.on_host if on_host else self.feature.of)(archs)
        return *self.inner.views(archs), (12**0.5 * (shares[None] - 0.5)).astype(np.float32)

    def trend(self, views: Views) -> Array:
        """The feature of each arch, with mean 0 and variance 1."""
        return views[-1][0]

    def between(self, weights: Array, left: Views, right: Views) -> Array:
        line = jnp.outer(self.trend(left), self.trend(right))
        return self.inner.between(weights, left[:-1], right[:-1]) + line

    def alone(self, views: Views) -> Array:
        return self.inner.alone(views[:-1]) + jnp.square(self.trend(views))
