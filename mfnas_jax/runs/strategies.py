"""A strategy is one record: a controller, a schedule, and how it batches."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from mfnas_jax import controllers
from mfnas_jax.controllers import Controller
from mfnas_jax.controllers.features import OnHost
from mfnas_jax.controllers.max_flow import PAPER_EPSILONS
from mfnas_jax.errors import InputError
from mfnas_jax.runs.budgets import Scheduler
from mfnas_jax.runs.config import SearchConfig
from mfnas_jax.runs.results import SupernetUse
from mfnas_jax.runs.schedule import (
    Schedule,
    ScheduleInputs,
    batches,
    derivation_schedule,
    enas_schedule,
    hyperband_schedule,
    paper_schedule,
)
from mfnas_jax.runs.schedulers import asha, successive_halving
from mfnas_jax.spaces import Domain

MAX_MEMORY = 256
_MOST_AWAITED = 64


@dataclass(frozen=True, eq=False)
class Strategy:
    """How a search proposes, and for how long it trains.

    Args:
        controller: builds a `Controller` on the domain that it is given. A parameter that is
            named after a field of `Offered` is given that as well.
        name: shown in results, and kept in the run folder.
        schedule: makes the rounds. The default is the paper's. None leaves all to `scheduler`.
        scheduler: chooses each trial's epochs, under a budget of epochs or seconds. The default is
            successive halving, or for a strategy with rounds or epsilons of its own, those rounds.
        whole_rounds: propose a round at once, rather than learn from each trial before the next.
        epsilons: each round's chance of a random candidate, unless the user sets it.
        brackets: its schedule returns to short trainings, so a larger budget repeats it.
        has_capacities: its controller is a max-flow one, whose capacities a report draws.
        supernet: what it does with a supernet, if it is defined by one.
        ignores: the settings of rounds that its schedule has no use for.
    """

    controller: Callable[..., Controller]
    name: str = "custom"
    schedule: Callable[[ScheduleInputs], Schedule] | None = paper_schedule
    whole_rounds: bool = False
    epsilons: tuple[float, ...] = (0.0,)
    brackets: bool = False
    has_capacities: bool = False
    supernet: SupernetUse | None = None
    ignores: tuple[str, ...] = ()
    scheduler: Scheduler | None = None

    def scheduler_for(self, by_cost: bool) -> Scheduler | None:
        if self.schedule is None or (by_cost and self.scheduler):
            return self.scheduler or successive_halving
        plain = self.schedule is paper_schedule and not any(self.epsilons)
        return successive_halving if by_cost and plain else None

    def takes(self, name: str) -> bool:
        """Whether its controller has such a parameter, and the user has not set it."""
        preset = getattr(self.controller, "keywords", ())
        return name in inspect.signature(self.controller).parameters and name not in preset

    @property
    def derives(self) -> bool:
        """Whether gradients choose its cells, so that only its controller's domain is used."""
        return self.supernet in ("mixture", "unrolled mixture")

    def rounds(
        self,
        config: SearchConfig,
        epochs: Sequence[int | None],
        available: int,
        held: Sequence[int] | None = None,
    ) -> Schedule:
        inputs = ScheduleInputs(config, epochs, available, held, self.whole_rounds, self.epsilons)
        rounds = tuple((self.schedule or paper_schedule)(inputs))
        if not rounds or any(min(this.trials, this.at_once, this.lag) < 1 for this in rounds):
            raise InputError(f"the schedule of {self.name} needs rounds of at least one trial")
        return rounds


class Offered(NamedTuple):
    """What a search tells a controller that asks. Functions take archs and return NumPy arrays."""

    trials: int  # the length of the search
    lag: int = 1  # the most proposals that await their rewards at a time
    rungs: tuple[int, ...] = ()  # the epochs that a scheduler chooses among
    size_of: OnHost | None = None  # the parameter count
    prior: OnHost | None = None  # the user's cheap score, higher for better
    front: OnHost | None = None  # the measure whose front is sought


def _bayes(
    domain: Domain,
    trials: int,
    lag: int,
    rungs: tuple[int, ...],
    size_of: OnHost | None,
    prior: OnHost | None,
    front: OnHost | None,
    memory: int | None = None,
    size: bool = True,
) -> Controller:
    return controllers.mfnas_bayes(
        domain,
        memory or min(trials, MAX_MEMORY),
        lag=min(lag, _MOST_AWAITED),
        epochs=(rungs[0], rungs[-1]) if len(rungs) > 1 else None,
        size=size_of if size else None,
        prior=prior,
        front=front,
    )


def _darts(name: str, supernet: SupernetUse) -> Strategy:
    ignores = "budget", "candidates", "epsilons", "parallel"
    return Strategy(
        controllers.random_search, name, derivation_schedule, supernet=supernet, ignores=ignores
    )


STRATEGIES = {
    strategy.name: strategy
    for strategy in (
        Strategy(
            controllers.max_flow,
            "mfnas",
            whole_rounds=True,
            epsilons=PAPER_EPSILONS,
            has_capacities=True,
        ),
        Strategy(_bayes, "mfnas-bayes"),
        Strategy(controllers.evolution, "evolution"),
        Strategy(controllers.local_search, "local-search"),
        Strategy(controllers.reinforce, "reinforce"),
        Strategy(controllers.bananas, "bananas"),
        Strategy(controllers.largest_first, "largest-first"),
        Strategy(controllers.random_search, "asha", schedule=None, scheduler=asha),
        Strategy(controllers.random_search, "hyperband", hyperband_schedule, brackets=True),
        Strategy(controllers.random_search, "random", whole_rounds=True),
        Strategy(controllers.enas, "enas", enas_schedule, supernet="policy"),
        _darts("darts", "mixture"),
        _darts("darts-second-order", "unrolled mixture"),
    )
}


@lru_cache(maxsize=16)  # so that many seeds in one process compile once
def build_controller(
    strategy: Strategy, domain: Domain, schedule: Schedule, offered: Offered | None = None
) -> Controller:
    signature = inspect.signature(strategy.controller)
    offered = offered or Offered(sum(this.trials for this in schedule))
    given = {
        name: value
        for name, value in offered._asdict().items()
        if strategy.takes(name)
        and (value is not None or signature.parameters[name].default is inspect.Parameter.empty)
    }
    try:
        signature.bind(domain, **given)
    except TypeError as error:
        raise InputError(f"strategy {strategy.name} must take a domain: {error}") from None
    controller = strategy.controller(domain, **given)
    if not isinstance(controller, Controller):
        raise InputError(
            f"strategy {strategy.name} must return a Controller, not {type(controller).__name__}"
        )
    own = controller.domain
    if own.space != domain.space or (own != domain and own.size >= domain.size):
        raise InputError(
            f"the controller of {strategy.name} would propose outside this search's space, table "
            "or limits; give a function that builds it on the domain that it is passed"
        )
    if any(epsilons := [batch.epsilon for _, batch in batches(schedule)]):
        controller = controllers.epsilon_greedy(controller, epsilons)
    return controllers.with_replacement(controller) if strategy.supernet else controller
