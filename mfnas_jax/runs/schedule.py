"""Rounds: how many candidates, trained for how long (section 4 of the paper)."""

import math
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np

from mfnas_jax.errors import InputError
from mfnas_jax.runs.config import SearchConfig, SearchSettings

PAPER_CANDIDATES = (30, 20, 10, 5)
PAPER_EPOCHS = (30, 60, 70, 80)
ETA = 3  # Hyperband keeps a third at each rung
ONE_SHOT_EPOCHS = 50
ENAS_REWARDS, ENAS_SAMPLES = 300, 10  # an epoch, and an update of the policy
MAX_TRIALS = 1_000_000


class Round(NamedTuple):
    """Trials that train for the same number of epochs."""

    trials: int
    promoted: int = 0  # of the trials, those that train the best so far further
    epochs: int | None = None  # None where there is only one fidelity
    epsilon: float = 0.0  # the chance of a random candidate
    at_once: int = 1  # proposals between one `tell` and the next
    since: int = 0  # the first trial that it may promote
    lag: int = 1  # a batch starts once fewer trials than this await their results


Schedule = tuple[Round, ...]


class ScheduleInputs(NamedTuple):
    """What a strategy makes its schedule from."""

    config: SearchConfig  # with the user's budget, candidates, epsilons and so on
    epochs: Sequence[int | None]  # one value a round, or one for all
    available: int  # the distinct networks that can be proposed
    held: Sequence[int] | None  # the only epoch counts that have scores, if a table gives them
    whole_rounds: bool  # these two are the strategy's own
    epsilons: Sequence[float]


def round_epochs(config: SearchSettings) -> tuple[int, ...]:
    """The epochs of each round, for an evaluator that can train for any length."""
    epochs = _each_round(config, config.epochs or PAPER_EPOCHS)
    if list(epochs) != sorted(epochs):
        raise InputError(f"epochs cannot fall from one round to the next, as {epochs} do")
    return epochs


def lag_for(parallel: int) -> int:
    """Twice the trials that run at a time, so that others go on while a slow one is awaited."""
    return 2 * parallel if parallel > 1 else 1


def batches(schedule: Schedule) -> list[tuple[int, Round]]:
    """Each round's number with each of its batches. Promotions come first in a round."""
    return [
        (number, this._replace(trials=size, promoted=min(size, max(this.promoted - start, 0))))
        for number, this in enumerate(schedule)
        for start in range(0, this.trials, this.at_once)
        for size in [min(this.at_once, this.trials - start)]
    ]


def paper_schedule(inputs: ScheduleInputs) -> Schedule:
    """Fewer candidates in each round, trained for longer, with the best so far among them."""
    config = inputs.config
    counts = _each_round(config, config.candidates or PAPER_CANDIDATES)
    epsilons = _each_round(config, config.epsilons or inputs.epsilons)
    epochs = _each_round(config, inputs.epochs)
    # A supernet has one worker, and a run of format 1 goes on in the batches that it began with.
    in_batches = not config.parallel or config.shared_weights or config.run_format() == 1
    lag = 1 if in_batches else lag_for(config.parallel or 1)

    def rounds(total: int) -> Schedule:
        built: list[Round] = []
        for trials, length, epsilon in zip(_scale(counts, total), epochs, epsilons, strict=True):
            shorter = sum(r.trials - r.promoted for r in built if (r.epochs or 0) < (length or 0))
            promoted = min(int(config.promote * trials + 0.5), shorter)
            at_once = min(config.parallel or (trials if inputs.whole_rounds else 1), trials)
            this = Round(trials, promoted, length, epsilon, at_once)
            built += [this._replace(at_once=1, lag=lag) if lag > 1 else this] if trials else []
        return tuple(built)

    return _affordable(config, rounds, sum(counts), inputs.available)


def hyperband_schedule(inputs: ScheduleInputs) -> Schedule:
    """Hyperband (Li et al., 2018): brackets of successive halving, until the budget is spent."""
    config, longest = inputs.config, inputs.epochs[-1]
    rungs = hyperband_rungs(config, longest, inputs.held) if longest else []
    if config.candidates:
        raise InputError("hyperband sets its own candidates; give a budget instead")
    if len(rungs) < 2:
        raise InputError("hyperband needs scores at two or more epoch counts")

    def rounds(total: int) -> Schedule:
        built: list[Round] = []
        spent = 0
        for halvings in cycle(reversed(range(len(rungs)))):
            entrants, since = math.ceil(len(rungs) / (halvings + 1) * ETA**halvings), spent
            for rung, epochs in enumerate(rungs[-halvings - 1 :]):
                if not (trials := min(entrants // ETA**rung, total - spent)):
                    return tuple(built)
                built.append(Round(trials, trials if rung else 0, epochs, 0.0, trials, since))
                since, spent = spent, spent + trials
        raise AssertionError

    return _affordable(config, rounds, sum(PAPER_CANDIDATES), inputs.available)


def derivation_schedule(inputs: ScheduleInputs) -> Schedule:
    """DARTS: one trial after each epoch of the supernet."""
    epochs = max(inputs.config.epochs or [ONE_SHOT_EPOCHS])
    return tuple(Round(1, epochs=epoch + 1) for epoch in range(epochs))


def enas_schedule(inputs: ScheduleInputs) -> Schedule:
    """A round after each epoch of the supernet, and a last one that chooses the winner."""
    config = inputs.config
    epochs, counts = max(config.epochs or [ONE_SHOT_EPOCHS]), config.candidates or ()
    each = counts[0] if len(counts) == 1 else ENAS_REWARDS
    total = config.budget or each * epochs + min(each, ENAS_SAMPLES)
    _check_total(total)
    final = min(ENAS_SAMPLES, each, math.ceil(total / (epochs + 1)))
    epsilons, at_once = config.epsilons or (0.0,), config.parallel or ENAS_SAMPLES
    teaching = [
        Round(trials, 0, epoch + 1, epsilons[epoch * len(epsilons) // epochs], min(at_once, trials))
        for epoch, trials in enumerate(_scale([1] * epochs, total - final))
        if trials
    ]
    return *teaching, Round(final, 0, epochs, 0.0, final)


def hyperband_rungs(config: SearchConfig, longest: int, held: Sequence[int] | None) -> list[int]:
    """The epochs given, or up to four counts a factor of 3 apart, or the nearest to them held."""
    if config.epochs and len(set(config.epochs)) > 1:
        return sorted(set(config.epochs))
    ideal = [longest / ETA**i for i in range(4)]
    if held is None:
        return sorted({max(1, round(epochs)) for epochs in ideal})
    return sorted({min(held, key=lambda count: abs(math.log(count / e))) for e in ideal})


def _check_total(total: int) -> None:
    if total > MAX_TRIALS:
        raise InputError(f"a search has at most {MAX_TRIALS:,} trials, not {total:,}")


def _new_networks(schedule: Schedule) -> int:
    return sum(this.trials - this.promoted for this in schedule)


def check_affordable(schedule: Schedule, available: int) -> None:
    _check_total(total := sum(this.trials for this in schedule))
    if _new_networks(schedule) > available:
        raise InputError(f"a budget of {total:,} is more than the {available:,} distinct networks")


def _affordable(
    config: SearchConfig, rounds: Callable[[int], Schedule], default: int, available: int
) -> Schedule:
    """The rounds of the budget. Only the default budget shrinks to fit a small domain."""
    _check_total(total := config.budget or default)
    if not (config.budget or config.candidates) and _new_networks(rounds(total)) > available:
        total = available
    check_affordable(rounds(total), available)
    return rounds(total)


def trial_epochs(schedule: Schedule) -> list[int]:
    """The epochs that each trial adds, if promotions come from the round before."""
    added, before = [], 0
    for this in schedule:
        epochs = this.epochs or 0
        added += [max(epochs - before, 0)] * this.promoted + [epochs] * (
            this.trials - this.promoted
        )
        before = epochs
    return added


def _each_round[T](config: SearchSettings, values: Sequence[T]) -> tuple[T, ...]:
    """One value a round. The last value holds for any further rounds."""
    lists = {"candidates": config.candidates, "epochs": config.epochs, "epsilons": config.epsilons}
    if empty := [name for name, given in lists.items() if given == ()]:
        raise InputError(f"{empty[0]} needs at least one value")
    lengths = {
        name: len(given)
        for name, given in lists.items()
        if given and (len(given) > 1 or name == "candidates")
    }
    if len(set(lengths.values())) > 1:
        found = " and ".join(f"{length} {name}" for name, length in lengths.items())
        raise InputError(f"give one value for each round, not {found}")
    rounds = max(lengths.values(), default=len(PAPER_CANDIDATES))
    return tuple(values[min(i, len(values) - 1)] for i in range(rounds))


def _scale(counts: Sequence[int], total: int) -> list[int]:
    """Share `total` out in proportion to `counts`, with at least one in the first round."""
    ends = np.ceil(np.cumsum(counts) * total / sum(counts) - 1e-9).astype(int)
    return [int(trials) for trials in np.diff(ends, prepend=0)]
