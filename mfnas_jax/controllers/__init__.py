"""Search strategies as pure `init` / `ask` / `tell` functions."""

from mfnas_jax.controllers.base import Controller, State, controller
from mfnas_jax.controllers.exploration import epsilon_greedy
from mfnas_jax.controllers.greedy_flow import max_flow, mfnas
from mfnas_jax.controllers.uniform import random_search

__all__ = [
    "Controller",
    "State",
    "controller",
    "epsilon_greedy",
    "max_flow",
    "mfnas",
    "random_search",
]
