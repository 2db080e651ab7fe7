"""The strategies that a search can name."""

from collections.abc import Callable
from functools import lru_cache

from mfnas_jax import controllers
from mfnas_jax.controllers import Controller
from mfnas_jax.errors import unknown
from mfnas_jax.runs.schedule import Schedule
from mfnas_jax.spaces import Domain

STRATEGIES: dict[str, Callable[[Domain, Schedule], Controller]] = {
    "mfnas": lambda domain, rounds: controllers.mfnas(domain, [r.epsilon for r in rounds]),
    "random": lambda domain, rounds: controllers.random_search(domain),
}


@lru_cache(maxsize=16)  # so that many seeds in one process compile once
def build_controller(strategy: str, domain: Domain, schedule: Schedule) -> Controller:
    if strategy not in STRATEGIES:
        raise unknown("strategy", strategy, STRATEGIES)
    return STRATEGIES[strategy](domain, schedule)
