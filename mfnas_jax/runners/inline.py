"""Run trials one after another in this process."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mfnas_jax.errors import one_line
from mfnas_jax.evaluators.base import Evaluator, Job


class Outcome(NamedTuple):
    job: Job
    reward: float  # NaN if the trial failed
    seconds: float | None
    error: str | None = None


def run_job(evaluator: Evaluator, job: Job) -> Outcome:
    """Score one job. A failure is an outcome, not an exception."""
    start = time.perf_counter()
    try:
        reward, seconds = evaluator.score(job)
    except evaluator.fatal_errors:
        raise
    except Exception as error:
        return Outcome(job, math.nan, time.perf_counter() - start, one_line(error))
    if seconds is None:
        seconds = time.perf_counter() - start
    problem = "the score was NaN" if math.isnan(reward) else None
    return Outcome(job, reward, None if math.isnan(seconds) else seconds, problem)


def run_inline(evaluator: Evaluator, jobs: Sequence[Job]) -> Iterator[Outcome]:
    evaluator.expect(jobs)
    for job in jobs:
        yield run_job(evaluator, job)
