"""A run from its settings to its folder: plan, probe, search, train, deliver."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mfnas_jax._support import folders
from mfnas_jax._support.display import Say, duration
from mfnas_jax.auto import augmentation
from mfnas_jax.auto.config import AutoConfig
from mfnas_jax.auto.delivery import deliver, write_report
from mfnas_jax.auto.planning import make_plan, plan_lines
from mfnas_jax.auto.problem import MOST_EPOCHS, SPACE, Problem, design_of, open_problem
from mfnas_jax.auto.progress import Augmentation, Clock, Plan, Progress, Record
from mfnas_jax.auto.search import Search, finalist_name
from mfnas_jax.auto.sizing import Limits
from mfnas_jax.errors import InputError
from mfnas_jax.spaces.devices import outline
from mfnas_jax.training.allocator import prepare_for_cpu_training
from mfnas_jax.training.engines.choice import build_engine
from mfnas_jax.training.step import Engine, Task
from mfnas_jax.training.timed import Snapshot, train_until

_FINAL = "final"
_BETWEEN_SAVES, _BETWEEN_LINES, _COOLING = 5.0, 20.0, 2.0  # seconds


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
    engine = engine_of(record.pick)
    trained = _train_pick(problem, progress, record.augmentation, engine, config.seed, say)
    deliver(problem, limits, progress, engine_of, trained, say)


def _train_pick(
    problem: Problem, progress: Progress, chosen: Augmentation, engine: Engine, seed: int, say: Say
) -> Snapshot:
    """On all learning images, until the time is up. It starts from its best weights so far."""
    record, clock, images = progress.record, progress.clock, len(problem.learning)
    design = design_of(record.pick or "")
    places = [n for n, trial in enumerate(record.playoff) if trial.genotype == record.pick]
    earlier = progress.kept(finalist_name(places[0]) if places else augmentation.PROBE)
    fresh = Snapshot(earlier.state if earlier else problem.task(design).initial_state(seed))
    latest = progress.kept(_FINAL) or fresh
    epoch = record.plan.seconds_an_image * images
    # However late it is, a training that has not begun must take some steps.
    end = max(record.plan.training_end, clock.spent + _COOLING)
    epochs = min(latest.epochs + (end - clock.spent) / epoch, MOST_EPOCHS)
    task = augmentation.augmented(problem, design, chosen, epochs, images)
    saved = said = time.monotonic()

    def report(snapshot: Snapshot) -> None:
        nonlocal latest, saved, said
        latest, now = snapshot, time.monotonic()
        if now - saved > _BETWEEN_SAVES:
            saved = now
            progress.keep(_FINAL, snapshot)
        if now - said > _BETWEEN_LINES:
            said = now
            say(
                f"epoch {snapshot.epochs:,.0f}  loss {snapshot.losses[-1]:.3f}  "
                f"{snapshot.share:.0%} done, {duration(max(clock.left, 0))} left"
            )

    try:
        latest = train_until(
            task, engine, problem.learning, latest, clock.at(end), MOST_EPOCHS, seed + 1, report
        )
    except KeyboardInterrupt:
        progress.keep(_FINAL, latest)
        _cool(problem, progress, task, engine, latest)
        raise
    progress.keep(_FINAL, latest)
    return latest


def _cool(
    problem: Problem, progress: Progress, task: Task, engine: Engine, latest: Snapshot
) -> None:
    """Offer a copy whose rate has been run down. At a high rate a network scores far worse."""
    deadline, design = time.monotonic() + _COOLING, design_of(progress.record.pick or "")
    state = train_until(task, engine, problem.learning, latest, deadline, MOST_EPOCHS, 0).state
    marks = problem.marks(problem.logits(engine, state, problem.valid, False))
    progress.offer(problem.model(design, state), marks)
