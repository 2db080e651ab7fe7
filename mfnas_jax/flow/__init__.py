"""The capacity matrix, the flow of an architecture, and the solvers that maximise it."""

from mfnas_jax.flow.capacity import edge_capacities, init_capacity, update_capacity
from mfnas_jax.flow.solver import cell_flows, flow_ranking, flow_value, solve

__all__ = [
    "cell_flows",
    "edge_capacities",
    "flow_ranking",
    "flow_value",
    "init_capacity",
    "solve",
    "update_capacity",
]
