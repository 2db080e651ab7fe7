"""The long trainings, on all learning images: a teacher's if there is one, and then the pick's."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from mfnas_jax._support.display import Say, duration
from mfnas_jax.auto.augmentation import PROBE, augmented
from mfnas_jax.auto.planning import last_speed
from mfnas_jax.auto.problem import MOST_EPOCHS, Problem, design_of
from mfnas_jax.auto.progress import Augmentation, Progress
from mfnas_jax.auto.search import finalist_name
from mfnas_jax.models.stages import Design
from mfnas_jax.training.distillation import Distiller
from mfnas_jax.training.engines.choice import engine_ahead
from mfnas_jax.training.step import Engine, Stepper, Task, TrainState
from mfnas_jax.training.timed import Snapshot, train_until

_TEACHER, _FINAL = "teacher", "final"
_BETWEEN_SAVES, _BETWEEN_LINES, _COOLING = 5.0, 20.0, 2.0  # seconds
_LEAST_TAUGHT = 0.25  # of its planned epochs: a teacher that had fewer would hold the pick back


@dataclass
class LongTrainings:
    problem: Problem
    progress: Progress
    augmentation: Augmentation
    seed: int
    say: Say

    def __post_init__(self) -> None:
        self._record, self._clock = self.progress.record, self.progress.clock
        self._plan = self._record.plan

    def run(self, pick: str, engine_of: Callable[[str], Engine]) -> tuple[Snapshot, Engine]:
        """The pick, trained until the time is up from its best weights so far; and its engine."""
        problem, design = self.problem, design_of(pick)
        taught = replace(problem.task(design), teacher_outputs=problem.classes)
        teacher = None
        if self._plan.teacher:
            beside = ThreadPoolExecutor(1)  # the student compiles while its teacher does
            student = beside.submit(engine_ahead, taught, self.say)
            beside.shutdown(wait=False)
            teacher = self._teacher(engine_of)
        engine = student.result()() if teacher else engine_of(pick)
        places = [n for n, trial in enumerate(self._record.playoff) if trial.genotype == pick]
        earlier = self.progress.kept(finalist_name(places[0]) if places else PROBE)
        fresh = Snapshot(earlier.state if earlier else taught.initial_state(self.seed))
        start = self.progress.kept(_FINAL) or fresh
        # However late it is, a training that has not begun must take some steps.
        seconds = max(self._plan.training_end - self._clock.spent, _COOLING)
        task = self._task(design, start, seconds / last_speed(self._plan), bool(teacher))
        stepper: Stepper = Distiller(task, engine, *teacher) if teacher else engine
        try:
            return self._train(_FINAL, task, stepper, start, seconds), engine
        except KeyboardInterrupt:
            # At a high rate a network scores far worse, so offer a copy whose rate is run down.
            latest, deadline = self.progress.kept(_FINAL) or start, time.monotonic() + _COOLING
            cooled = train_until(task, stepper, problem.learning, latest, deadline, MOST_EPOCHS, 0)
            marks = problem.marks(problem.logits(engine, cooled.state, problem.valid, False))
            self.progress.offer(problem.model(design, cooled.state), marks)
            raise

    def _teacher(self, engine_of: Callable[[str], Engine]) -> tuple[Engine, TrainState] | None:
        """Its engine and its placed weights, unless the machine has left it too little time."""
        plan, design = self._plan, design_of(self._plan.teacher)
        engine, bare = engine_of(plan.teacher), self.problem.task(design)
        trained = self.progress.kept(_TEACHER) or Snapshot(bare.initial_state(self.seed))
        planned = plan.teacher_seconds / plan.teacher_seconds_an_image / len(self.problem.learning)
        if trained.share < 1:
            left = plan.training_end - self._clock.spent
            seconds = min((1 - trained.share) * plan.teacher_seconds, left / 2)
            task = self._task(design, trained, seconds / plan.teacher_seconds_an_image)
            trained = self._train(_TEACHER, task, engine, trained, seconds)
        if trained.epochs < _LEAST_TAUGHT * planned:
            self.say(f"The teacher had only {trained.epochs:.0f} epochs, and is not used")
            return None
        self._record.teacher_epochs = trained.epochs
        return engine, engine.place(trained.state)

    def _task(
        self, design: Design, start: Snapshot, images_ahead: float, taught: bool = False
    ) -> Task:
        images = len(self.problem.learning)
        epochs = min(start.epochs + images_ahead / images, MOST_EPOCHS)
        return augmented(self.problem, design, self.augmentation, epochs, images, taught)

    def _train(
        self, name: str, task: Task, stepper: Stepper, start: Snapshot, seconds: float
    ) -> Snapshot:
        """It is kept under `name` as it goes, and however it ends."""
        latest, label = start, "teacher's " * (name == _TEACHER)
        saved = said = time.monotonic()

        def report(snapshot: Snapshot) -> None:
            nonlocal latest, saved, said
            latest, now = snapshot, time.monotonic()
            if now - saved > _BETWEEN_SAVES:
                saved = now
                self.progress.keep(name, snapshot)
            if now - said > _BETWEEN_LINES:
                said = now
                self.say(
                    f"{label}epoch {snapshot.epochs:,.0f}  loss {snapshot.losses[-1]:.3f}  "
                    f"{snapshot.share:.0%} done, {duration(max(self._clock.left, 0))} left"
                )

        images, deadline, seed = self.problem.learning, saved + seconds, self.seed + 1
        try:
            latest = train_until(task, stepper, images, start, deadline, MOST_EPOCHS, seed, report)
        finally:
            self.progress.keep(name, latest)
        return latest
