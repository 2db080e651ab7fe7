"""Carry out a planned search, in a run folder if it has one."""

import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from mfnas_jax._support import folders
from mfnas_jax._support.display import Say
from mfnas_jax._support.npz import write_array
from mfnas_jax.errors import SearchError, TimeUp
from mfnas_jax.evaluators.base import Deriver, RunContext
from mfnas_jax.evaluators.lookup import TableEvaluator
from mfnas_jax.runs.journal import Journal
from mfnas_jax.runs.loop import Loop, pick_best, run_derivations
from mfnas_jax.runs.plans import Plan
from mfnas_jax.runs.results import Result, Trial, leader
from mfnas_jax.runs.runner_choice import choose_runner
from mfnas_jax.runs.stored import traits
from mfnas_jax.runs.table_rank import standing
from mfnas_jax.spaces import ListedDomain

Watch = Callable[[Plan, list[Trial], Say], AbstractContextManager[Callable[[Trial], None]]]
"""Given a plan and the trials that it resumes from, provides a listener for each new trial."""


def execute(plan: Plan, folder: Path | None, watch: Watch, say: Say) -> Result:
    search, config, evaluator = plan.search, plan.search.config, plan.evaluator
    notes = {"table": config.table, **config.notes(), **traits(search.strategy)}
    resolved, earlier = plan.resolved(), plan.before_growing()
    with (
        folders.claim(folder, resolved, notes, earlier) if folder else nullcontext(),
        nullcontext(folder) if folder else tempfile.TemporaryDirectory() as home,
    ):
        if folder and plan.searched is not None:
            write_array(folder / folders.SEARCHED, plan.searched)
        journal = Journal(search.space, search.direction, folder and folder / folders.JOURNAL)
        spent, resumed = _spent(journal, folder), len(journal.trials)
        deadline = config.max_seconds or config.budget_seconds
        context = RunContext(Path(home, folders.CHECKPOINTS), say, time.time() - spent, deadline)
        with watch(plan, journal.in_order(), say) as show:
            complete, chosen = _run(plan, context, journal, show)
        trials = journal.in_order()
        if not trials and (config.budget_seconds or not complete):
            advice = "allow more time, or fewer epochs"
            raise SearchError(f"no trial finished within {deadline:g} seconds; {advice}")
        ended = folders.intact_result(folder) if folder and chosen else {}
        if ended.get("trials") == len(
            trials
        ):  # the deadline may have left gaps, which end a replay
            chosen = journal.trials.get(ended.get("best", {}).get("number"), chosen)
        best, compared = pick_best(plan, trials, chosen), None
        if isinstance(evaluator, TableEvaluator) and isinstance(plan.domain, ListedDomain):
            compared = standing(best, len(trials), evaluator, plan.domain)
        if len(trials) > resumed or not complete:
            spent = max(spent, min(context.elapsed(), deadline or context.elapsed()))
        settings = resolved | notes | {"format": config.run_format()}
        arrays = None if isinstance(search.data, str) else search.data
        outcome = best, tuple(trials), compared, folder, complete, spent
        result = Result(*outcome, settings, plan.searched, search.space, arrays)
        if folder:
            folders.write_json(folder / folders.RESULT, result.to_json())
        return result


def _spent(journal: Journal, folder: Path | None) -> float:
    """The seconds that the search has run before. Those since its last record are not counted."""
    stored = folders.intact_result(folder).get("elapsed", 0) if folder else 0
    return max([stored, *(trial.elapsed for trial in journal.trials.values())])


def _run(
    plan: Plan, context: RunContext, journal: Journal, show: Callable[[Trial], None]
) -> tuple[bool, Trial | None]:
    """Whether the search ended as planned, and its winner if that is not simply the best score."""
    loop, complete = None, True

    def on_trial(trial: Trial) -> None:
        for listener in (show, *plan.search.callbacks):
            listener(trial)

    try:
        runner = choose_runner(plan, context)
        with runner.running():
            if isinstance(plan.evaluator, Deriver):
                run_derivations(plan, runner, journal, on_trial)
            else:
                loop = Loop(plan, runner, plan.search.config.seed, journal)
                loop.run(on_trial)
    except TimeUp:
        complete = bool(plan.search.config.budget_seconds)
    except KeyboardInterrupt as interrupt:
        if best := leader(journal.in_order(), plan.search.strategy.supernet):
            interrupt.add_note(
                f"Best of {len(journal.trials):,} trials: {best.shown()} {best.genotype}"
            )
        raise
    # An objective may keep a folder of that name for itself.
    if complete and plan.evaluator.trains:
        shutil.rmtree(context.checkpoints, ignore_errors=True)
    return complete, loop.winner() if loop and plan.budget else None
