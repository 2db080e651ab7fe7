"""A run from its settings to its folder: plan, probe, search, train, deliver."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mfnas_jax._support import folders
from mfnas_jax._support.display import Say, duration
from mfnas_jax.auto import augmentation
from mfnas_jax.auto.config import AutoConfig
from mfnas_jax.auto.delivery import deliver, write_report
from mfnas_jax.auto.planning import make_plan, plan_lines
from mfnas_jax.auto.problem import SPACE, Problem, design_of, open_problem
from mfnas_jax.auto.progress import Clock, Plan, Progress, Record
from mfnas_jax.auto.search import Search
from mfnas_jax.auto.sizing import Limits
from mfnas_jax.auto.training import LongTrainings
from mfnas_jax.errors import InputError
from mfnas_jax.spaces.devices import outline
from mfnas_jax.training.allocator import prepare_for_cpu_training
from mfnas_jax.training.engines.choice import build_engine
from mfnas_jax.training.step import Engine


def run_auto(
    config: AutoConfig, arrays: Any, new_folder: Callable[[], Path], say: Say, spent: float = 0
) -> Path:
    """Returns the folder of the finished run. `spent` is the seconds that have gone already."""
    clock = Clock(60 * config.minutes, spent)
    prepare_for_cpu_training()
    problem = open_problem(config, arrays)
    limits, dataset = Limits(problem, config), problem.dataset
    identity = {"command": "auto", **config.identity(), "metric": problem.metric}
    identity |= dataset.identity()
    identity["test_content"] = dataset.digest(dataset.test()) if problem.test else None
    # A plan that is refused leaves no folder, so the corrected command may name the same one.
    begun = config.out and any(Path(config.out, name).exists() for name in folders.RUN_FILES)
    planned = None if begun else make_plan(problem, limits, clock, say)
    folder = Path(config.out) if config.out else new_folder()
    with folders.claim(folder, identity, config.training_settings().notes() | SPACE.record()):
        if not (folders.intact_result(folder) and (folder / folders.MODEL).exists()):
            progress, engines = _start(problem, limits, folder, clock, planned, say)
            try:
                _run(problem, limits, progress, engines, say)
            except KeyboardInterrupt as interrupt:
                progress.save()
                if (folder / folders.MODEL).exists():
                    interrupt.add_note(f"The best model so far is in {folder}")
                raise
        write_report(folder, say)
        shutil.rmtree(folder / folders.CHECKPOINTS, ignore_errors=True)
    return folder


def _start(
    problem: Problem,
    limits: Limits,
    folder: Path,
    clock: Clock,
    planned: tuple[Plan, Engine] | None,
    say: Say,
) -> tuple[Progress, dict[str, Engine]]:
    """The run's progress, and any engines that are ready, by genotype."""
    if progress := Progress.resumed(folder, clock):
        say(f"Resuming, with {duration(max(clock.left, 0))} left")
        return progress, {}
    if any((folder / name).exists() for name in (folders.MODEL, folders.RESULT)):
        raise InputError(
            f"the finished run in {folder} has lost {folders.RESULT} or {folders.MODEL}, and what "
            "is left would be replaced; choose another folder"
        )
    plan, engine = planned or make_plan(problem, limits, clock, say)
    (progress := Progress(folder, clock, Record(plan))).save()
    params = problem.work(design_of(plan.default)).params
    network = f"Default network, {params:,} parameters: {outline(SPACE.parse(plan.default))}"
    for line in (*problem.remarks, network, *plan_lines(plan, problem, clock)):
        say(line)
    return progress, {plan.default: engine}


def _run(
    problem: Problem, limits: Limits, progress: Progress, engines: dict[str, Engine], say: Say
) -> None:
    record, config, plan = progress.record, limits.config, progress.record.plan

    def engine_of(genotype: str) -> Engine:
        if genotype not in engines:
            engines[genotype] = build_engine(problem.task(design_of(genotype)), say=say)
        return engines[genotype]

    if record.augmentation is None:
        found, why = augmentation.find_augmentation(
            problem, design_of(plan.default), engine_of(plan.default), progress, config
        )
        record.augmentation = found
        progress.save()
        say(f"Augmentation: {augmentation.in_words(found)} ({why})")
    if record.pick is None:
        search = Search(problem, limits, progress, record.augmentation, config.seed, say)
        record.pick = plan.default if plan.no_search else search.run()
        progress.save()
    trainings = LongTrainings(problem, progress, record.augmentation, config.seed, say)
    trained, engines[record.pick] = trainings.run(record.pick, engine_of)
    deliver(problem, limits, progress, engine_of, trained, say)
