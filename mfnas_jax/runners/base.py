"""What the search loop needs from a runner, and what all runners share."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, as_completed
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from mfnas_jax.errors import TimeUp, one_line
from mfnas_jax.evaluators.base import Evaluator, Job, Site

T = TypeVar("T")
ATTEMPTS = 3
"""How often a trial may lose its process before it counts as failed."""


class Outcome(NamedTuple):
    job: Job
    reward: float  # NaN if the trial failed
    seconds: float | None
    error: str | None = None
    losses: tuple[float, ...] = ()


@dataclass
class Runner(ABC):
    evaluator: Evaluator
    site: Site

    @abstractmethod
    def running(self) -> AbstractContextManager[Any]:
        """Held open for the whole search. When it closes, no trial is left running."""

    @abstractmethod
    def run(self, jobs: Sequence[Job]) -> Iterator[Outcome]:
        """One outcome for each job, as they finish. Raises `TimeUp` at the site's deadline."""


def run_job(evaluator: Evaluator, job: Job) -> Outcome:
    """Score one job. A failure is an outcome, not an exception."""
    start = time.perf_counter()
    try:
        reward, seconds, losses = evaluator.score(job)
    except evaluator.fatal_errors:
        raise
    except Exception as error:
        return Outcome(job, math.nan, time.perf_counter() - start, one_line(error))
    if seconds is None:
        seconds = time.perf_counter() - start
    problem = "the score was NaN" if math.isnan(reward) else None
    return Outcome(job, reward, None if math.isnan(seconds) else seconds, problem, losses)


def overran(job: Job, seconds: float) -> Outcome:
    return Outcome(job, math.nan, seconds, f"it ran past the limit of {seconds:g} s a trial")


def crashed(job: Job, cause: str) -> Outcome:
    return Outcome(job, math.nan, None, f"its worker died in each of {ATTEMPTS} tries ({cause})")


def finished(futures: Collection[Future[T]], site: Site) -> Iterator[Future[T]]:
    """The futures as they finish, until the site's deadline."""
    try:
        yield from as_completed(futures, site.seconds_left() if site.budget else None)
    except TimeoutError:
        raise TimeUp from None
