"""Search strategies as pure `init` / `ask` / `tell` functions."""

from mfnas_jax.controllers.aging import evolution
from mfnas_jax.controllers.base import Controller, State, controller
from mfnas_jax.controllers.bayes import mfnas_bayes
from mfnas_jax.controllers.exploration import epsilon_greedy
from mfnas_jax.controllers.greedy_flow import max_flow, mfnas
from mfnas_jax.controllers.hill_climbing import local_search
from mfnas_jax.controllers.policy_gradient import reinforce
from mfnas_jax.controllers.recurrent import enas
from mfnas_jax.controllers.replacement import with_replacement
from mfnas_jax.controllers.uniform import random_search

__all__ = [
    "Controller",
    "State",
    "controller",
    "enas",
    "epsilon_greedy",
    "evolution",
    "local_search",
    "max_flow",
    "mfnas",
    "mfnas_bayes",
    "random_search",
    "reinforce",
    "with_replacement",
]
