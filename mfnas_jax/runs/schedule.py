"""Rounds: how many candidates, trained for how long (section 4 of the paper)."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from mfnas_jax.controllers.greedy_flow import PAPER_EPSILONS
from mfnas_jax.errors import InputError
from mfnas_jax.runs.config import SearchConfig

PAPER_CANDIDATES = (30, 20, 10, 5)
PAPER_EPOCHS = (30, 60, 70, 80)
MAX_TRIALS = 1_000_000
T = TypeVar("T")


class Round(NamedTuple):
    places: int
    promoted: int  # of the places, those that go to the best so far
    epochs: int | None
    epsilon: float


Schedule = tuple[Round, ...]


def round_epochs(config: SearchConfig) -> tuple[int, ...]:
    """The epochs of each round, for an evaluator that can train for any length."""
    epochs = _each_round(config, config.epochs or PAPER_EPOCHS)
    if list(epochs) != sorted(epochs):
        raise InputError(f"epochs cannot fall from one round to the next, as {epochs} do")
    return epochs


def build_schedule(config: SearchConfig, epochs: Sequence[int | None], available: int) -> Schedule:
    """The rounds of a search over `available` distinct networks."""
    counts = _each_round(config, config.candidates or PAPER_CANDIDATES)
    epsilons = _each_round(config, config.epsilons or PAPER_EPSILONS)
    epochs = _each_round(config, epochs)

    def rounds(total: int) -> Schedule:
        built: list[Round] = []
        for places, length, epsilon in zip(_scale(counts, total), epochs, epsilons, strict=True):
            shorter = sum(r.places - r.promoted for r in built if (r.epochs or 0) < (length or 0))
            promoted = min(int(config.promote * places + 0.5), shorter)
            built += [Round(places, promoted, length, epsilon)] if places else []
        return tuple(built)

    total = config.budget or sum(counts)
    if total > MAX_TRIALS:
        raise InputError(f"a search has at most {MAX_TRIALS:,} trials, not {total:,}")
    if sum(r.places - r.promoted for r in rounds(total)) <= available:
        return rounds(total)
    if config.budget or config.candidates:
        raise InputError(f"a budget of {total:,} is more than the {available:,} distinct networks")
    return rounds(available)


def trial_epochs(schedule: Schedule) -> list[int]:
    """The epochs that each trial adds, if promotions come from the round before."""
    added, before = [], 0
    for this in schedule:
        epochs = this.epochs or 0
        added += [epochs - before] * this.promoted + [epochs] * (this.places - this.promoted)
        before = epochs
    return added


def _each_round(config: SearchConfig, values: Sequence[T]) -> tuple[T, ...]:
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
    return [int(places) for places in np.diff(ends, prepend=0)]
