"""Score candidates by training them."""

import hashlib
import math
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mfnas_jax._support.hardware import memory_limit
from mfnas_jax.errors import InputError
from mfnas_jax.evaluators.base import Evaluator, Job, RunContext, Score
from mfnas_jax.evaluators.setup import Setup
from mfnas_jax.models.layout import network_layout
from mfnas_jax.spaces import Genotype
from mfnas_jax.training.allocator import prepare_for_cpu_training, release_freed_memory
from mfnas_jax.training.engines.choice import (
    build_engine,
    compile_ahead,
    compile_threads,
    engine_ahead,
)
from mfnas_jax.training.engines.dataflow import build_program, step_bytes
from mfnas_jax.training.evaluation import split_logits
from mfnas_jax.training.progress import Progress
from mfnas_jax.training.step import Engine, Task
from mfnas_jax.training.trainer import train

_WORKER_BYTES = 2**30  # Python, JAX and the compiled segments
_WORTH_WORKERS = 2e7  # pixels trained on; below this, a second process costs more than it saves


class TrainingEvaluator(Evaluator):
    """Every candidate sees the same batches. `trial_epochs` is only for the estimate of time."""

    fatal_errors = (InputError, OSError)  # bad data or a full disk is no fault of the candidate
    trains = True
    trials_a_process = 50

    def __init__(self, setup: Setup, trial_epochs: Sequence[int], exact: bool = True) -> None:
        self._setup, self._trial_epochs, self._exact = setup, trial_epochs, exact
        self._background: ThreadPoolExecutor | None = None
        self._coming: Sequence[Job] = ()
        self._prepared: dict[Job, Future[Any]] = {}
        self._begun = False

    @contextmanager
    def running(self, context: RunContext) -> Iterator[None]:
        prepare_for_cpu_training()
        self._context, self._background = context, None
        try:
            yield
        finally:
            if self._background:
                self._background.shutdown(wait=False, cancel_futures=True)

    def cpu_workers(self) -> int:
        setup = self._setup
        pixels = len(setup.train) * sum(self._trial_epochs) * math.prod(setup.train.shape[:2])
        if pixels < _WORTH_WORKERS:
            return 1
        space, needs = setup.space, []
        for op in space.real_ops:  # the largest has one operation, or one column, throughout
            apart = (abs(options - op).clip(max=1).sum(axis=1) for options in space.decisions)
            picks = np.array([len(own) - 1 - own[::-1].argmin() for own in apart])
            network = space.network(space.decode(space.compose(picks)), setup.skeleton)
            program = build_program(network, network_layout(network))
            needs.append(step_bytes(program, setup.recipe.batch_size))
        return max(int(0.7 * memory_limit() / (_WORKER_BYTES + max(needs))), 1)

    def expect(self, jobs: Sequence[Job]) -> None:
        self._coming = jobs

    def _task(self, job: Job) -> Task:
        setup = self._setup
        return Task(
            setup.space.network(job.genotype, setup.skeleton), setup.recipe, setup.normalise
        )

    def _engine(self, job: Job, task: Task) -> Engine:
        """Also starts on the candidates after it, which compile while this one trains.

        The first compiles alone, since cuDNN then times kernels that the others need too.
        """
        say = self._context.say
        first = None if self._begun else build_engine(task, say=say)
        self._begun = True
        later = [other for other in self._coming if other.number > job.number]
        if self._context.workers > 1:  # any worker may get them, so they go only into the cache
            self._start(compile_ahead, later)
            return first or build_engine(task, say=say)
        wanted = ([] if first else [job]) + later[: 2 * self._threads - 1]
        self._start(partial(engine_ahead, say=say), wanted)
        return first or self._prepared.pop(job).result()()

    def _start(self, prepare: Callable[[Task], Any], jobs: Sequence[Job]) -> None:
        assert self._background
        for job in jobs:
            if job not in self._prepared:
                self._prepared[job] = self._background.submit(prepare, self._task(job))

    def score(self, job: Job) -> Score:
        assert job.epochs is not None
        setup, context, task = self._setup, self._context, self._task(job)
        if not self._background:  # this starts JAX, which a finished search has no need to
            self._threads = compile_threads(context.workers)
            self._background = ThreadPoolExecutor(self._threads)
            compilers = 0 if jax.default_backend() == "cpu" else self._threads
            self._progress = Progress(context.say, context.workers, context.seconds_left, compilers)
        label = f"trial {job.number + 1}" + f"/{len(self._trial_epochs)}" * self._exact + "  "
        with self._progress.compiling(label):
            engine = self._engine(job, task)
        if jax.default_backend() == "cpu":
            release_freed_memory()
        on_step = self._progress.follow(label, job.epochs, self._trial_epochs[job.number + 1 :])
        folder = self.checkpoint(self._context.checkpoints, job.genotype)
        state, losses = train(task, engine, setup.train, job.epochs, setup.seed, folder, on_step)
        logits = split_logits(engine, state, setup.valid, setup.recipe.batch_size)
        score = setup.metric(logits, setup.valid.labels)
        return Score(score, losses=tuple(round(loss, 4) for loss in losses))

    def checkpoint(self, checkpoints: Path, genotype: Genotype) -> Path:
        return checkpoints / hashlib.sha256(str(genotype).encode()).hexdigest()[:16]

    def keep_only(self, checkpoints: Path, promotable: Callable[[], Collection[Genotype]]) -> None:
        keep = {self.checkpoint(checkpoints, genotype) for genotype in promotable()}
        for folder in set(checkpoints.glob("?" * 16)) - keep:
            shutil.rmtree(folder)
