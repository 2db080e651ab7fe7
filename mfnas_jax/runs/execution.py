"""Carry out a planned search, in a run folder if it has one."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from mfnas_jax import folders
from mfnas_jax.evaluators.lookup import TableEvaluator
from mfnas_jax.runs.journal import Journal
from mfnas_jax.runs.loop import pick_best, run_rounds
from mfnas_jax.runs.plans import Plan
from mfnas_jax.runs.results import Result, Trial
from mfnas_jax.runs.standing import standing
from mfnas_jax.spaces import ListedDomain

Say = Callable[[str], None]
Watch = Callable[[Plan, list[Trial], Say], Callable[[Trial], None]]
"""Given a plan and the trials that it resumes from, returns a listener for each new trial."""


def execute(plan: Plan, folder: Path | None, watch: Watch, say: Say) -> Result:
    notes = {"table": plan.config.table, **plan.config.notes()}
    evaluator, domain = plan.evaluator, plan.controller.domain
    with (
        folders.claim(folder, plan.resolved(), notes) if folder else nullcontext(),
        evaluator.running(folder, say),
    ):
        journal = Journal(folder / folders.JOURNAL if folder else None)
        on_trial = watch(plan, list(journal.trials.values()), say)
        trials = run_rounds(
            plan.controller, plan.schedule, evaluator, plan.config.seed, journal, on_trial
        )
        best, compared = pick_best(trials, evaluator), None
        if isinstance(evaluator, TableEvaluator) and isinstance(domain, ListedDomain):
            compared = standing(best, len(trials), evaluator, domain)
        result = Result(best, tuple(trials), compared, folder)
        if folder:
            folders.write_json(folder / folders.RESULT, result.to_json())
        return result
