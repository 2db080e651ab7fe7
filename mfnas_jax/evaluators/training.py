"""Score candidates by training them."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from mfnas_jax.data.splits import Split
from mfnas_jax.errors import InputError
from mfnas_jax.evaluators.base import Evaluator, Job, Score
from mfnas_jax.folders import CHECKPOINTS
from mfnas_jax.models.blueprints import Skeleton, blueprint
from mfnas_jax.models.size import network_size
from mfnas_jax.recipes import Recipe
from mfnas_jax.spaces import Genotype
from mfnas_jax.training.augment import Normalisation
from mfnas_jax.training.engines import build_engine
from mfnas_jax.training.evaluation import accuracy
from mfnas_jax.training.pace import Pace
from mfnas_jax.training.step import Engine, Task
from mfnas_jax.training.trainer import fit_batch, train


def _folder_name(genotype: Genotype) -> str:
    return hashlib.sha256(str(genotype).encode()).hexdigest()[:16]


class TrainingEvaluator(Evaluator):
    """Every candidate sees the same batches. `trial_epochs` is only for the estimate of time."""

    fatal_errors = (InputError, OSError)  # bad data or a full disk is no fault of the candidate

    def __init__(
        self,
        train: Split,
        valid: Split,
        skeleton: Skeleton,
        recipe: Recipe,
        seed: int,
        trial_epochs: Sequence[int],
    ) -> None:
        self.train, self.valid = train, valid
        self._skeleton, self._seed, self._trial_epochs = skeleton, seed, trial_epochs
        self._recipe = fit_batch(recipe, len(train))
        self._normalise = Normalisation(*train.statistics())
        self._following: dict[Job, Job] = {}
        self._prepared: dict[Job, Future[tuple[Task, Engine]]] = {}

    @contextmanager
    def running(self, folder: Path | None, say: Callable[[str], None]) -> Iterator[None]:
        self._pace = Pace(say)
        with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as self._background:
            self._checkpoints = Path(folder or scratch, CHECKPOINTS)
            yield

    def expect(self, jobs: Sequence[Job]) -> None:
        self._following = dict(pairwise(jobs))

    def _prepare(self, genotype: Genotype) -> tuple[Task, Engine]:
        task = Task(blueprint(genotype, self._skeleton), self._recipe, self._normalise)
        return task, build_engine(task)

    def score(self, job: Job) -> Score:
        assert job.epochs is not None
        ready = self._prepared.pop(job, None)
        try:
            task, engine = ready.result() if ready else self._prepare(job.genotype)
        finally:
            if following := self._following.get(job):  # compiles while this candidate trains
                self._prepared[following] = self._background.submit(
                    self._prepare, following.genotype
                )
        label = f"trial {job.number + 1}/{len(self._trial_epochs)}  "
        on_step = self._pace.follow(label, job.epochs, sum(self._trial_epochs[job.number + 1 :]))
        folder = self._checkpoints / _folder_name(job.genotype)
        state, _ = train(task, engine, self.train, job.epochs, self._seed, folder, on_step)
        return Score(accuracy(engine, state, self.valid, self._recipe.batch_size))

    def size(self, genotype: Genotype) -> tuple[int | None, int | None]:
        return network_size(genotype, self._skeleton)

    def keep_only(self, promotable: Callable[[], Collection[Genotype]]) -> None:
        keep = {_folder_name(genotype) for genotype in promotable()}
        for folder in self._checkpoints.glob("?" * 16):
            if folder.name not in keep:
                shutil.rmtree(folder)
        if not keep and self._checkpoints.exists():
            shutil.rmtree(self._checkpoints)
