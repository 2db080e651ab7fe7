"""What the search loop needs from a runner, and what all runners share."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from concurrent.futures import Future, as_completed
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax

from mfnas_jax.errors import SearchError, TimeUp, one_line
from mfnas_jax.evaluators.base import Deriver, Evaluator, Job, RunContext
from mfnas_jax.execution.device_errors import DeviceError, is_device_error

ATTEMPTS = 3
"""How often a trial may lose its process, or its device, before it counts as failed."""


class Outcome(NamedTuple):
    job: Job
    reward: float  # NaN if the trial failed
    seconds: float | None
    error: str | None = None
    losses: tuple[float, ...] = ()
    metrics: tuple[tuple[str, float], ...] = ()


@dataclass
class Runner(ABC):
    evaluator: Evaluator
    context: RunContext
    state: Any = field(default=None, init=False)

    @abstractmethod
    def running(self) -> AbstractContextManager[Any]:
        """Held open for the whole search. When it closes, no trial is left running."""

    def follow(self, state: Any) -> None:
        """Keep the controller's state, for an evaluator that trains what it would propose."""
        self.state = jax.device_get(state) if self.evaluator.trains else None

    @property
    def workers(self) -> int:
        """The trials that can run at a time."""
        return self.context.workers

    @abstractmethod
    def submit(self, jobs: Sequence[Job]) -> None:
        """Queue jobs, which start in this order as workers come free."""

    @abstractmethod
    def collect(self) -> Outcome:
        """The next outcome of any job submitted. Raises `TimeUp` at the search's deadline."""


def run_job(evaluator: Evaluator, job: Job) -> Outcome:
    """Score one job. A failure is an outcome, unless it is the device's: see `DeviceError`."""
    start = time.perf_counter()
    try:
        if isinstance(evaluator, Deriver):
            job = job._replace(genotype=evaluator.derive(job.epochs or 0))
        reward, seconds, losses, metrics = evaluator.score(job)
    except Exception as error:
        if is_device_error(error):
            raise DeviceError(one_line(error)) from None
        if isinstance(error, evaluator.fatal_errors):
            raise
        return Outcome(job, math.nan, time.perf_counter() - start, one_line(error))
    if seconds is None:
        seconds = time.perf_counter() - start
    problem = None
    if not math.isfinite(reward):
        reward, problem = math.nan, f"the score was {reward}".replace("nan", "NaN")
    return Outcome(job, reward, None if math.isnan(seconds) else seconds, problem, losses, metrics)


def overran(job: Job, seconds: float) -> Outcome:
    return Outcome(job, math.nan, seconds, f"it ran past the limit of {seconds:g} s a trial")


def crashed(evaluator: Evaluator, job: Job, cause: str) -> Outcome:
    problem = f"its worker died in each of {ATTEMPTS} tries ({cause})"
    if issubclass(DeviceError, evaluator.fatal_errors):
        raise SearchError(f"trial {job.number + 1} cannot be left out, and {problem}")
    return Outcome(job, math.nan, None, problem)


def first_finished[T](futures: Collection[Future[T]], context: RunContext) -> Future[T]:
    """Waits until the search's deadline."""
    try:
        return next(as_completed(futures, context.seconds_left() if context.budget else None))
    except TimeoutError:
        raise TimeUp from None
