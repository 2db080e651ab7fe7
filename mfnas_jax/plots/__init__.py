"""Pictures of cells, capacities and searches. Each is a matplotlib figure that shows itself."""

from mfnas_jax.plots.graphs import capacity_rounds, cell, flow_network
from mfnas_jax.plots.progress import best_so_far, learning_curves, pareto_front

__all__ = [
    "best_so_far",
    "capacity_rounds",
    "cell",
    "flow_network",
    "learning_curves",
    "pareto_front",
]
