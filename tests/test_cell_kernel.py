"""The kernel over cells, against counts that networkx makes on each cell's graph."""

from collections import Counter
from itertools import pairwise

import jax
import networkx as nx
import numpy as np
import pytest

from mfnas_jax.controllers.cell_kernel import CellKernel
from mfnas_jax.spaces import darts, nb201


def counted(space, arch):
    placed, used, on_paths, following = views = [Counter() for _ in range(4)]
    for cell, row in enumerate(space.canonical(arch)):
        placed.update((cell, edge, op) for edge, op in enumerate(row))
        graph = nx.empty_graph(space.targets[-1] + 1, nx.DiGraph)
        ops = {edge: op for edge, op in zip(space.edges, row, strict=True) if op != space.none}
        graph.add_edges_from(ops)
        for (source, target), op in ops.items():
            used[cell, op] += 1
            following.update((cell, ops[edge], op) for edge in graph.in_edges(source))
            following[cell, "input", op] += source < space.num_inputs
            following[cell, op, "output"] += target in space.outputs
        for start in range(space.num_inputs):
            for path in nx.all_simple_paths(graph, start, space.outputs):
                on_paths.update((cell, len(path), ops[edge]) for edge in pairwise(path))
    return views


def apart(a, b):
    return sum((a[key] - b[key]) ** 2 for key in {*a, *b})


@pytest.mark.parametrize(
    "space",
    [nb201(), nb201(("a", "b", "c"), nodes=2), darts(), darts(nodes=1)],
    ids=["nb201", "one edge", "darts", "one node"],
)
def test_cells_are_as_alike_as_the_counts_on_their_graphs(space):
    kernel, archs = CellKernel.over(space), np.asarray(space.sample(jax.random.key(0), 12))
    counts = [counted(space, arch) for arch in archs]
    distances = np.array([[list(map(apart, a, b)) for b in counts] for a in counts])
    expected = np.exp(-distances * np.square(kernel.scales)).mean(axis=-1)

    both = jax.jit(lambda traced: kernel.between((), kernel.views(traced), kernel.views(archs)))
    np.testing.assert_allclose(both(archs), expected, atol=1e-5)
