"""How long to train: successive halving within a budget, and ASHA."""

from itertools import chain, pairwise

import numpy as np

from mfnas_jax.evaluators.base import Job
from mfnas_jax.runs.budgets import Budget, Ledger, Step
from mfnas_jax.runs.results import Trial

_MOST_BRACKETS, _FINALISTS = 3, 3
_CONTRAST = 4  # the factor in parameters between two candidates that are to show what size does
_HOPE = 2.0  # standard deviations by which a candidate may trail, and still be worth its epochs


def quotas(budget: Budget, total: float, untried: int, workers: int = 1) -> dict[int, int]:
    """The trials at each rung that is used, when each gets an equal share of `total`.

    A rung is worth using only if it can compare two candidates. The lowest takes what is left.
    """
    for rungs in (budget.rungs[:used] for used in range(len(budget.rungs), 0, -1)):
        share, left = total / len(rungs), total
        counts = {rungs[0]: min(int(share / budget.cost(rungs[0])), untried)}
        for lower, epochs in pairwise(rungs):
            most = min(int(share / budget.cost(epochs, lower)), counts[lower] // 2)
            counts[epochs] = most - most % workers
            left -= counts[epochs] * budget.cost(epochs, lower)
        if len(rungs) == 1 or counts[rungs[-1]] >= 2:
            break
    return counts | {rungs[0]: min(int(left / budget.cost(rungs[0])), untried)}


def successive_halving(ledger: Ledger) -> Step | None:
    """Many short trainings, and then fewer and longer ones of the most promising candidates.

    If the controller forecasts final scores, those choose whom to promote; a promotion that could
    not change the winner gives its epochs to new candidates; and a large budget is cut into
    brackets, so that the long trainings of one inform the proposals of the next. Such a budget also
    promotes one much smaller candidate to each rung.
    """
    budget, total, shortest = ledger.budget, ledger.spent + ledger.left, ledger.budget.rungs[0]
    counts = quotas(budget, total, ledger.untried + ledger.started[shortest], ledger.workers)
    finalists = counts[max(counts)] // max(_FINALISTS, ledger.workers)
    brackets = int(np.clip(finalists, 1, _MOST_BRACKETS)) if ledger.forecast else 1
    for done in range(1, brackets + 1):
        owed = {
            (lower, epochs): max(counts[epochs] * done // brackets - ledger.started[epochs], 0)
            for lower, epochs in pairwise(counts)
        }
        reserved = sum(n * budget.cost(epochs, lower) for (lower, epochs), n in owed.items())
        room = total * done / brackets - ledger.spent - reserved
        if room >= budget.cost(shortest) and ledger.affords(shortest):
            return Step(shortest, new=1)
        for lower, epochs in filter(owed.__getitem__, owed):
            if _too_early(ledger, lower):
                return None
            small = brackets > 1 and _much_smaller(ledger, lower, epochs)
            if trial := small or _most_promising(ledger, lower, epochs):
                return Step(epochs, promoted=(trial,))
    if ledger.affords(shortest):
        return Step(shortest, new=1)
    for lower, epochs in reversed(list(pairwise(budget.rungs))):  # every network has been tried
        if not ledger.running and (trial := _most_promising(ledger, lower, epochs)):
            return Step(epochs, promoted=(trial,))
    return None


def _too_early(ledger: Ledger, epochs: int) -> bool:
    """A promotion waits for two thirds of its rung's results."""
    return 3 * sum(job.epochs == epochs for job in ledger.running) > ledger.started[epochs]


def _much_smaller(ledger: Ledger, lower: int, epochs: int) -> Trial | None:
    """A rung's second promotion. Long trainings of one size would not show what size is worth."""
    if ledger.started[epochs] != 1:
        return None
    started = chain[Trial | Job](ledger.finished, ledger.running)
    first = next(t.genotype for t in started if t.epochs == epochs)
    size = next((t.params or 0 for t in ledger.finished if t.genotype == first), 0)
    small = (t for t in ledger.at(lower) if t.params and _CONTRAST * t.params <= size)
    return next((trial for trial in small if ledger.affords(epochs, trial)), None)


def _most_promising(ledger: Ledger, lower: int, epochs: int) -> Trial | None:
    rivals = ledger.at(lower)
    if not any(ledger.affords(epochs, trial) for trial in rivals):
        return None
    if ledger.forecast:
        ahead = [t for rung in ledger.budget.rungs if rung > lower for t in ledger.at(rung)]
        mean, deviation = ledger.forecast(rivals + ahead)
        hopeful = mean + _HOPE * deviation >= mean.max()
        order = np.argsort(-(mean + deviation)[: len(rivals)], kind="stable")
        rivals = [rivals[i] for i in order if hopeful[i]]
    return next((trial for trial in rivals if ledger.affords(epochs, trial)), None)


def asha(ledger: Ledger) -> Step | None:
    """Asynchronous successive halving (Li et al., 2020).

    It promotes a candidate as soon as that is in the top 1/eta of its rung, where eta is the
    ratio of the next rung's epochs to this one's.
    """
    rungs = ledger.budget.rungs
    for lower, epochs in reversed(list(pairwise(rungs))):
        peers = [trial for trial in ledger.finished if trial.epochs == lower]
        ranked = sorted((t for t in peers if t.status == "ok"), key=lambda trial: -trial.reward)
        for trial in ranked[: len(peers) // max(round(epochs / lower), 2)]:
            if ledger.idle.get(trial.genotype) is trial and ledger.affords(epochs, trial):
                return Step(epochs, promoted=(trial,))
    return Step(rungs[0], new=1) if ledger.affords(rungs[0]) else None
