"""How alike two sets of choices are, given how much each choice matters."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax.controllers.posterior import Views, squared_distances
from mfnas_jax.spaces import Space
from mfnas_jax.spaces.base import AnyArray

_ROUGHNESS, _STAIRS = 0.1, 16
_REACH = 1.5  # the squared distance between two random archs, before any weight is learned


def _unit(features: np.ndarray) -> np.ndarray:
    """Centred, and scaled so that two random rows are at a squared distance of 1."""
    return (features - features.mean(axis=0)) / np.sqrt(2 * features.var(axis=0).sum() or 1)


def _ordered(options: Sequence[Any]) -> np.ndarray:
    """Numbers lie on a line by rank, so a grid in logarithms is as good as an even one.

    A staircase adds a little distance between neighbours, which lets a score fall off a cliff.
    """
    ranks = np.argsort(np.argsort(options))[:, None]
    stairs = min(max(len(options) - 1, 1), _STAIRS)
    climbed = np.clip(ranks * stairs / max(len(options) - 1, 1) - np.arange(stairs), 0, 1)
    return np.hstack([(1 - _ROUGHNESS) ** 0.5 * _unit(ranks), _ROUGHNESS**0.5 * _unit(climbed)])


class ChoiceKernel(NamedTuple):
    """A Matern 5/2 kernel with a weight for each edge (automatic relevance determination)."""

    space: Space
    features: tuple[np.ndarray, ...]  # for each edge, [options, features]
    noise: float = 0.03

    @classmethod
    def over(cls, space: Space) -> "ChoiceKernel":
        features = [
            _ordered(own) if ordered else _unit(np.eye(len(own)))
            for own, ordered in zip(space.options, space.ordered, strict=True)
        ] * space.num_cells
        varying = sum(len(own) > 1 for own in features)
        scale = (_REACH / max(varying, 1)) ** 0.5
        # The added row is for an edge that `canonical` has emptied.
        padded = (np.pad(own * scale, ((0, 1), (0, 0))).astype(np.float32) for own in features)
        return cls(space, tuple(padded))

    @property
    def num_weights(self) -> int:
        return len(self.features)

    def views(self, archs: AnyArray) -> Views:
        xp, picks = archs.__array_namespace__(), self.space.canonical(archs).reshape(len(archs), -1)
        rows = [
            xp.asarray(own)[xp.minimum(picks[:, edge], len(own) - 1)]
            for edge, own in enumerate(self.features)
        ]
        return (xp.concatenate(rows, axis=1).T,)

    def between(self, weights: Array, left: Views, right: Views) -> Array:
        edges = np.repeat(np.arange(len(self.features)), [own.shape[1] for own in self.features])
        scales = jnp.sqrt(weights)[edges, None]
        apart = jnp.sqrt(
            5 * jnp.maximum(squared_distances(left[0] * scales, right[0] * scales), 1e-9)
        )
        return (1 + apart + apart * apart / 3) * jnp.exp(-apart)

    def alone(self, views: Views) -> Array:
        return jnp.ones(views[0].shape[1])
