"""`mfnas-bayes`: section 3.2's density estimate, kept whole instead of collapsed to a maximum."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfnas_jax.controllers import features
from mfnas_jax.controllers.acquisition import front_gain, take_batch
from mfnas_jax.controllers.base import Controller, State, controller
from mfnas_jax.controllers.candidates import candidates, scored_whole
from mfnas_jax.controllers.cell_kernel import CellKernel
from mfnas_jax.controllers.choice_kernel import ChoiceKernel
from mfnas_jax.controllers.features import OnHost
from mfnas_jax.controllers.forecast import Forecaster
from mfnas_jax.controllers.memory import Memory
from mfnas_jax.controllers.posterior import Kernel, fit, initial_tuning, tune
from mfnas_jax.controllers.selection import fill_with_random, lottery
from mfnas_jax.controllers.trend import TrendKernel
from mfnas_jax.errors import InputError
from mfnas_jax.spaces import BLANK, CellSpace, Domain, ListedDomain, Space
from mfnas_jax.spaces.domains import as_domain

_RANDOM_STARTS = 5
_OPTIMISM, _SHORT_OPTIMISM = 2.0, 3.0  # standard deviations added to the mean
_WIDENING = 0.7  # more of them for each that size is worth, or a few large archs take every trial
_CONTROL = 4  # one proposal in so many ignores size, so that a wrong trust in it is found out
_STEPS, _MOST_STEPS = 2, 30  # of tuning, for each trial and for each `tell`


class Evidence(NamedTuple):
    trials: Memory
    tuning: Array  # see `posterior.initial_tuning`
    running: Array  # The latest archs asked for and not told, and blanks


def kernel_for(space: Space) -> Kernel:
    """Edges that share operations are compared by structure, and any others choice by choice."""
    return CellKernel.over(space) if isinstance(space, CellSpace) else ChoiceKernel.over(space)


def mfnas_bayes(
    space: Space | Domain,
    memory: int = 128,
    *,
    lag: int = 8,
    epochs: tuple[int, int] | None = None,
    size: OnHost | None = None,
    prior: OnHost | None = None,
    front: OnHost | None = None,
) -> Controller:
    """Propose the archs whose rank a Gaussian process bounds highest.

    A failed trial counts as the worst, which steers the search away from what fails. `size`,
    `prior` and `front` are NumPy functions from archs [num, cells, edges] to numbers [num].

    Args:
        memory: the most trials that it learns from, so that a proposal's cost stays flat.
        lag: the most proposals that await their rewards at a time. A new one keeps its distance.
        epochs: those of the shortest training and of the full one. It then looks for the best
            score after the full one, which is what `forecast` predicts.
        size: the parameter count, which short trainings understate the worth of.
        prior: a cheap score, higher for better archs. The trials decide how much it counts.
        front: a cost. It then looks for the best score at every cost, not for a single best.
    """
    for name, value in (("memory", memory), ("lag", lag)):
        if not isinstance(value, int) or value < 1:
            raise InputError(f"{name} must be a number of trials, not {value!r}")
    domain = as_domain(space)
    kernel = plain = kernel_for(domain.space)
    if prior:
        kernel = TrendKernel(plain, features.ranked(domain, "prior", prior))
    forecaster = Forecaster.over(domain, kernel, epochs, size)
    cost = features.ranked(domain, "the front's measure", front) if front else None
    whole = isinstance(domain, ListedDomain) and scored_whole(domain) and kernel.views(domain.archs)
    starts, optimism = min(_RANDOM_STARTS, memory), _SHORT_OPTIMISM if forecaster.gap else _OPTIMISM

    def init(key: Array) -> Evidence:
        running = jnp.full((lag - 1, *domain.space.shape), BLANK, jnp.int32)
        return Evidence(Memory.empty(domain.space, memory), initial_tuning(kernel), running)

    def propose(key: Array, state: State, size: int, count: Array) -> Array:
        pool_key, lottery_key, random_key = jax.random.split(key, 3)
        trials, tuning, running = state.model
        posterior = fit(kernel, tuning, trials)
        worth, sizes = forecaster.worth(tuning, trials, posterior.views)
        worth *= state.asks % _CONTROL != 1
        growth = worth * sizes
        pool = candidates(domain, pool_key, state.seen, trials, posterior, growth, size)
        views = jax.tree.map(jnp.asarray, whole or kernel.views(pool.archs))
        bonus = worth * forecaster.size.of_pool(pool) if forecaster.size else 0
        ties, learned = lottery(lottery_key, pool), trials.used.sum() >= starts
        if cost:
            scores = jnp.where(trials.used, trials.scores() + growth, -jnp.inf)
            gain = front_gain(cost.sampled, cost.of_pool(pool), cost.of(trials.archs), scores)

        def merit(mean: Array, deviation: Array) -> list[Array]:
            bound = mean + bonus + (optimism + _WIDENING * jnp.maximum(worth, 0)) * deviation
            if isinstance(kernel, TrendKernel):  # the random starts are then among its favourites
                bound = jnp.where(learned, bound, kernel.trend(views) + 2 * ties)
            return [gain(bound), bound, ties] if cost else [bound, ties]

        if lag > 1:
            posterior = posterior.awaiting(kernel.views(running), running[:, 0, 0] != BLANK)
        informed = jnp.where(learned | bool(prior) | (worth > 0), count, 0)
        archs = take_batch(pool, views, posterior, merit, size, informed)
        return fill_with_random(domain, random_key, state.seen, archs, count)

    def expect(state: State, archs: Array) -> Evidence:
        rows = jnp.concatenate([state.model.running, archs])
        latest = jnp.argsort(rows[:, 0, 0] != BLANK, stable=True)[len(archs) :]
        return state.model._replace(running=rows[latest])

    def learn(state: State, archs: Array, rewards: Array, epochs: Array) -> Evidence:
        trials, running = state.model.trials.add(archs, rewards, epochs), state.model.running
        steps = jnp.minimum(_STEPS * (archs[:, 0, 0] != BLANK).sum(), _MOST_STEPS)
        tuning = tune(kernel, state.model.tuning, trials, steps * (trials.used.sum() >= starts))
        canonical = domain.space.canonical
        told = (canonical(running)[:, None] == canonical(archs)).all(axis=(2, 3)).any(axis=1)
        return Evidence(trials, tuning, jnp.where(told[:, None, None], BLANK, running))

    def forecast(state: State, archs: Array) -> tuple[Array, Array]:
        return forecaster.forecast(state.model.tuning, state.model.trials, archs)

    return controller(domain, init, propose, learn, expect=expect, forecast=forecast)
