"""Run trials one after another in this process."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from mfnas_jax.evaluators.base import Job
from mfnas_jax.runners.base import Outcome, Runner, run_job


class InlineRunner(Runner):
    def running(self) -> AbstractContextManager[Any]:
        return self.evaluator.running(self.site)

    def run(self, jobs: Sequence[Job]) -> Iterator[Outcome]:
        self.evaluator.expect(jobs)
        for job in jobs:
            self.site.check_time()
            yield run_job(self.evaluator, job)
