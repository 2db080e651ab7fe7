"""How far a run has come: its clock, its decisions and its weights, kept so that it resumes."""

import threading
import time
from pathlib import Path

import msgspec

from mfnas_jax._support import folders
from mfnas_jax._support.npz import FAULTS, open_npz, write_npz
from mfnas_jax.auto.problem import Marks
from mfnas_jax.errors import InputError, one_line
from mfnas_jax.training.model import Model
from mfnas_jax.training.recipes import Warps
from mfnas_jax.training.step import TrainState
from mfnas_jax.training.timed import Snapshot

_RECORD = "progress.json"


class Clock:
    """Counts a run's seconds. The time between a stop and a resume is not among them."""

    def __init__(self, seconds: float, spent: float = 0.0) -> None:
        self.seconds = seconds
        self.set(spent)

    def set(self, spent: float) -> None:
        self._start = time.monotonic() - spent

    @property
    def spent(self) -> float:
        return time.monotonic() - self._start

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    def at(self, spent: float) -> float:
        """That point of the run, on `time.monotonic`."""
        return self._start + spent


class Plan(msgspec.Struct, frozen=True):
    """Times that end in `_end` are seconds on the run's clock."""

    default: str  # the default network's genotype
    seconds_an_image: float  # of its training, on all cores
    compile_seconds: float
    probe_seconds: float  # for each test of an augmentation
    training_end: float
    no_search: str = ""  # why, if there is none
    trials: int = 0  # the most
    trial_epochs: float = 0
    trials_end: float = 0
    final_epochs: float = 0  # as expected
    finalists: int = 0  # the default network included
    playoff_seconds: float = 0  # for each of them
    teacher: str = ""  # the genotype of a larger network to distil from, if there is one
    teacher_seconds: float = 0  # of its training
    teacher_seconds_an_image: float = 0


class Augmentation(msgspec.Struct, frozen=True):
    flip: bool
    warps: Warps


class Trial(msgspec.Struct, frozen=True):
    """One training on part of the learning images, scored on the rest."""

    genotype: str
    params: int
    macs: int
    epochs: float = 0
    seconds: float = 0
    score: float | None = None
    loss: float | None = None
    error: str | None = None


class Record(msgspec.Struct):
    plan: Plan
    spent: float = 0
    augmentation: Augmentation | None = None
    trials: list[Trial] = []
    finalists: list[str] | None = None  # the default network first
    playoff: list[Trial] = []
    pick: str | None = None
    teacher_epochs: float = 0  # once it is trained, if it is used
    best_score: float = -1  # on the validation images, of the model that is in the folder


class Progress:
    """The run's `checkpoints` folder. Threads share it."""

    def __init__(self, folder: Path, clock: Clock, record: Record) -> None:
        self.folder, self.clock, self.record = folder, clock, record
        self.lock = threading.RLock()
        self._checkpoints = folder / folders.CHECKPOINTS

    @classmethod
    def resumed(cls, folder: Path, clock: Clock) -> "Progress | None":
        if not (path := folder / folders.CHECKPOINTS / _RECORD).exists():
            return None
        try:
            record = msgspec.convert(folders.read_json(path), Record)
        except msgspec.ValidationError as error:
            raise InputError(f"{path} is damaged: {error}") from None
        clock.set(record.spent)
        return cls(folder, clock, record)

    def save(self) -> None:
        with self.lock:
            self.record.spent = self.clock.spent
            self._checkpoints.mkdir(exist_ok=True)
            folders.write_json(self._checkpoints / _RECORD, msgspec.to_builtins(self.record))

    def offer(self, model: Model, marks: Marks) -> None:
        """Keep the best model so far where `predict` and `export` find it."""
        with self.lock:
            if marks.score > self.record.best_score:
                model.save(self.folder)
                self.record.best_score = marks.score
                self.save()

    def keep(self, name: str, snapshot: Snapshot) -> None:
        arrays = {**snapshot._asdict(), **snapshot.state._asdict(), "format": folders.FORMAT}
        del arrays["state"]
        with self.lock:
            write_npz(self._checkpoints / f"{name}.npz", arrays)
            self.save()

    def kept(self, name: str) -> Snapshot | None:
        if not (path := self._checkpoints / f"{name}.npz").exists():
            return None
        try:
            with open_npz(path) as file:
                state = TrainState(*(file[part] for part in TrainState._fields))
                losses = tuple(file["losses"].tolist())
                return Snapshot(state, float(file["share"]), float(file["epochs"]), losses)
        except FAULTS as error:
            raise InputError(
                f"{path} is damaged; delete it to train that network again ({one_line(error)})"
            ) from None
