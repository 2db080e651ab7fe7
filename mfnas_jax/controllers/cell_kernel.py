"""How alike two cells are, judged by the structure of their flow networks.

Operations are told apart only by position, never by name, and nothing here comes from a benchmark.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax.controllers.posterior import Views, squared_distances
from mfnas_jax.spaces import BLANK, CellSpace
from mfnas_jax.spaces.base import AnyArray


def _views(space: CellSpace, archs: AnyArray) -> list[AnyArray]:
    """Each is [features, num]."""
    xp, nodes = archs.__array_namespace__(), np.arange(space.targets[-1] + 1)
    sources, targets = np.array(space.edges).T
    leaving, entering = nodes[:, None] == sources, nodes[:, None] == targets  # [nodes, edges]
    follows = sources[:, None] == targets
    first, last = sources < space.num_inputs, np.isin(targets, space.outputs)

    def total(among: np.ndarray, values: AnyArray) -> AnyArray:
        """Sums of `values` [edges, ...] over the edges in each row of `among`."""
        return xp.tensordot(among.astype(np.float32), values, axes=1)

    picks = space.canonical(archs).T  # [edges, cells, num]
    if xp is jnp:  # or XLA transposes again in every loop that reads it
        picks = jax.lax.optimization_barrier(picks.reshape(-1)).reshape(picks.shape)
    on_edge, ops = (
        (picks[:, None] == kinds[:, None, None]).astype(np.float32)  # [edges, ops, cells, num]
        for kinds in (np.arange(len(space.ops)), space.real_ops)
    )

    # The number of paths of each length from an input to each edge, and from it to an output.
    present = ((picks != space.none) & (picks != BLANK)).astype(np.float32)
    before, after = [present * first[:, None, None]], [present * last[:, None, None]]
    for _ in space.targets[1:]:
        before.append(present * total(follows, before[-1]))
        after.append(present * total(follows.T, after[-1]))
    through = [sum(before[i] * after[n - i] for i in range(n + 1)) for n in range(len(before))]

    def meetings(left: AnyArray, right: AnyArray) -> AnyArray:
        """[i, j, cells, num]: `left[:, i] * right[:, j]`, summed over the first axis."""
        # A sum that fuses into one loop: as a product it would be thousands of tiny matrices.
        return sum(left[row, :, None] * right[row] for row in range(len(left)))

    inner = leaving.any(axis=1) & entering.any(axis=1)
    pairs = (
        [meetings(total(entering[inner], ops), total(leaving[inner], ops))] if inner.any() else []
    )
    views = [
        on_edge,  # which operation is on each edge
        ops.sum(axis=0),  # how many edges have each
        meetings(xp.stack(through, axis=1), ops),  # how often each lies on paths of each length
        xp.concatenate([*pairs, total(np.stack([first, last]), ops)]),  # which follows which
    ]
    return [view.reshape(-1, len(archs)) for view in views]


class CellKernel(NamedTuple):
    """A Gaussian kernel on each view, scaled so that two random archs are at distance 1."""

    space: CellSpace
    scales: tuple[float, ...]
    num_weights: int = 0
    noise: float = 0.1

    @classmethod
    def over(cls, space: CellSpace) -> "CellKernel":
        counts = [len(options) for options in space.decisions]
        archs = space.compose(np.random.RandomState(0).randint(counts, size=(4096, len(counts))))
        spreads = [
            2 * view.var(axis=1).sum() for view in _views(space, archs[space.is_valid(archs)])
        ]
        return cls(space, tuple(float(spread or 1) ** -0.5 for spread in spreads))

    def views(self, archs: AnyArray) -> Views:
        scaled = zip(_views(self.space, archs), self.scales, strict=True)
        return tuple((view * scale).astype(np.float32) for view, scale in scaled)

    def between(self, weights: Array, left: Views, right: Views) -> Array:
        total = jnp.zeros(())
        for a, b in zip(left, right, strict=True):
            total += jnp.exp(-squared_distances(a, b))
        return total / len(left)

    def alone(self, views: Views) -> Array:
        return jnp.ones(views[0].shape[1])
