"""Parameter and multiply-accumulate counts, by arithmetic alone."""

from dataclasses import replace
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from mfnas_jax.errors import InputError
from mfnas_jax.models.blueprints import Skeleton, blueprint
from mfnas_jax.models.layout import network_layout
from mfnas_jax.spaces import NONE, DartsGenotype, Genotype, Limit, NB201Genotype, NB201Space, Space

Measure = Literal["params", "macs"]
MEASURES: tuple[Measure, ...] = ("params", "macs")


class Size(NamedTuple):
    """Without the auxiliary head. MACs cover convolutions and the linear layer, for one image."""

    params: int
    macs: int


@lru_cache(maxsize=4096)
def network_size(genotype: Genotype, skeleton: Skeleton) -> Size:
    """Count a network.

    >>> from mfnas_jax.spaces import PRESETS
    >>> network_size(PRESETS["darts_v2"], Skeleton(cells=20, channels=36)).params
    3349342
    """
    layout = network_layout(blueprint(genotype, replace(skeleton, auxiliary=False)))
    return Size(layout.size("params"), sum(w.size * w.uses for w in layout.weights.values()))


@lru_cache(maxsize=16)
def _edge_costs(space: Space, skeleton: Skeleton, measure: Measure) -> tuple[int, np.ndarray]:
    """The size with no edges, and what each [cell, edge, op] adds to it."""

    def count(cell: int, edge: int, op: str) -> int:
        return int(getattr(network_size(_single_edge(space, cell, edge, op), skeleton), measure))

    base = count(0, 0, NONE)
    sizes = [count(cell, edge, op) for cell, edge in np.ndindex(space.shape) for op in space.ops]
    return base, np.reshape(sizes, (*space.shape, len(space.ops))) - base


def _single_edge(space: Space, cell: int, edge: int, op: str) -> Genotype:
    source, target = space.edges[edge]
    if isinstance(space, NB201Space):
        ops = [op if i == edge else NONE for i in range(len(space.edges))]
        return NB201Genotype(tuple(tuple(ops[space.incoming(node)]) for node in space.targets))
    links = [[(NONE, 0)] * 2 * space.nodes for _ in range(2)]
    links[cell][2 * (target - 2)] = (op, source)
    concat = tuple(space.targets)
    return DartsGenotype(tuple(links[0]), concat, tuple(links[1]), concat)


def arch_sizes(space: Space, skeleton: Skeleton, measure: Measure, archs: np.ndarray) -> np.ndarray:
    """The size of each of many archs [num, cells, edges]."""
    base, costs = _edge_costs(space, skeleton, measure)
    return base + costs[*np.indices(space.shape), archs].sum(axis=(-2, -1))


def size_limit(space: Space, skeleton: Skeleton, measure: Measure, bound: int) -> Limit:
    """A limit for `spaces.whole` that admits networks up to `bound` parameters or MACs."""
    base, costs = _edge_costs(space, skeleton, measure)
    cheapest = costs[..., space.real_ops].min(axis=-1)
    if isinstance(space, NB201Space) and NONE in space.ops:
        least = base + cheapest.min()
    elif isinstance(space, NB201Space):
        least = base + cheapest.sum()
    else:
        least = base + sum(
            np.sort(cheapest[:, space.incoming(n)])[:, :2].sum() for n in space.targets
        )
    if bound < least:
        raise too_small(measure, bound, int(least))
    # Devices count in int32, so sizes too large for it are rounded up to a coarser unit.
    largest = int(costs.max(axis=-1).sum())
    unit = largest // 2**30 + 1
    return Limit(
        tuple((-(-costs // unit)).ravel().tolist()), min((bound - base) // unit, 2**31 - 1)
    )


def too_small(measure: Measure, bound: int, least: int) -> InputError:
    return InputError(f"max_{measure} {bound:,} admits no network: the smallest has {least:,}")
