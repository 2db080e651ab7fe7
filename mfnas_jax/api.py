"""Searching and training from Python."""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from mfnas_jax._support.display import say, silent
from mfnas_jax._support.scores import Direction
from mfnas_jax._support.settings import load_settings
from mfnas_jax.controllers import Controller
from mfnas_jax.errors import InputError, SearchError
from mfnas_jax.keywords import (
    DataKeywords,
    OptimizeKeywords,
    PathLike,
    SearchKeywords,
    TrainingKeywords,
)
from mfnas_jax.names import origins_of
from mfnas_jax.reporting.console import watch
from mfnas_jax.runs.config import SearchConfig
from mfnas_jax.runs.execution import execute
from mfnas_jax.runs.planning import plan_search
from mfnas_jax.runs.results import Result, Trial
from mfnas_jax.runs.stored import read_search
from mfnas_jax.runs.strategies import Strategy
from mfnas_jax.search_requests import search_of, split_keywords
from mfnas_jax.spaces import Domain, Genotype, Space
from mfnas_jax.spaces.operations import Ops
from mfnas_jax.tables import Table
from mfnas_jax.training.recipes import DataSettings

if TYPE_CHECKING:  # the training libraries load only when they are used
    from mfnas_jax.training.metrics import Scores
    from mfnas_jax.training.model import Model

type SpaceLike = str | Space | Domain | Mapping[str, Iterable[Any]]
type StrategyLike = str | Strategy | Controller | Callable[..., Controller]
type Measures = Mapping[str, Callable[[Any], float]]
type Start = Iterable[Genotype | Mapping[str, Any] | str]


def optimize(
    objective: Callable[..., Any],
    space: SpaceLike | None = None,
    *,
    strategy: StrategyLike | None = None,
    direction: Direction | None = None,
    budget: int | None = None,
    budget_epochs: int | None = None,
    budget_seconds: float | None = None,
    ops: Ops | None = None,
    limits: Mapping[Any, Any] | None = None,
    measures: Measures | None = None,
    start: Start | None = None,
    prior: Callable[[Any], float] | str | None = None,
    front: str | None = None,
    callbacks: Iterable[Callable[[Trial], Any]] | None = None,
    seed: int | None = None,
    workers: int | None = None,
    out: PathLike | None = None,
    verbose: bool = False,
    **settings: Unpack[OptimizeKeywords],
) -> Result:
    """Find the genotype with the best `objective(genotype)` or `objective(genotype, epochs)`.

    Args:
        objective: returns a score on any scale, or `(score, {name: number})` with further
            metrics. If it raises or returns NaN, that trial fails and the search goes on.
        space: "nb201" (the default), "darts", a `Space` or `spaces.listed(...)`.
        strategy: a name ("mfnas" by default), a `Strategy`, or a function that builds a
            controller on the domain that it is given.
        direction: "maximize" (the default) or "minimize".
        budget: the number of trials. A larger one continues the search in `out`.
        budget_epochs: the epochs of all trials together, in the place of `budget`.
        budget_seconds: wall-clock time that the search plans for, in the place of `budget`.
        ops: a cell's operations, by name or as functions; one list, or one for each edge.
        limits: the most of each measure that a proposal may have, by the measure's name.
        measures: functions of the genotype, by name. Each trial has their values in `metrics`.
        start: genotypes to try first.
        prior: a cheap score of the genotype, or a measure's name, to guide `mfnas-bayes`.
        front: a measure's name. `mfnas-bayes` then seeks the best score at each of its values.
        callbacks: each is called with every new `Trial`, in this process.
        seed: decides every proposal.
        workers: the trials that run at a time, a process each.
        out: a run folder, from which the same call resumes. Nothing else is written.
        verbose: print progress.

    >>> result = optimize(lambda genotype: genotype.ops.count("nor_conv_3x3") / 6, budget=20)
    >>> len(result.trials)
    20
    """
    if not callable(objective):
        raise InputError(f"the objective must be a function, not {type(objective).__name__}")
    return _search(**locals())


def run_search(
    space: SpaceLike | None = None,
    *,
    table: PathLike | Table | None = None,
    data: Any = None,
    strategy: StrategyLike | None = None,
    direction: Direction | None = None,
    budget: int | None = None,
    budget_epochs: int | None = None,
    budget_seconds: float | None = None,
    ops: Ops | None = None,
    limits: Mapping[Any, Any] | None = None,
    measures: Measures | None = None,
    start: Start | None = None,
    prior: Callable[[Any], float] | str | None = None,
    front: str | None = None,
    callbacks: Iterable[Callable[[Trial], Any]] | None = None,
    seed: int | None = None,
    workers: int | None = None,
    out: PathLike | None = None,
    verbose: bool | None = None,
    **settings: Unpack[SearchKeywords],
) -> Result:
    """The `search` command as a function. The other arguments are those of `optimize`.

    Args:
        table: a built-in table's name, a file or a `Table`. `limits` may name its columns.
        data: images to train on: a path, a TFDS name, `(images, labels)`, `(paths, labels)`, a
            data frame, or a mapping with the keys of a `.npz` file.
        verbose: print progress; by default, only if networks are trained.
    """
    return _search(**locals())


def _search(settings: Mapping[str, Any], verbose: bool | None, **keywords: Any) -> Result:
    config, own = split_keywords(SearchConfig, {**settings, **keywords})
    if config.dry_run:
        raise InputError("dry_run belongs to the command")
    search = search_of(config, own)
    speaks = search.data is not None if verbose is None else verbose
    folder = Path(config.out) if config.out else None
    return execute(plan_search(search), folder, watch, say if speaks else silent)


def fit(
    genotype: Result | Genotype | PathLike | None = None,
    data: Any = None,
    *,
    epochs: int | None = None,
    space: SpaceLike | None = None,
    ops: Ops | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    verbose: bool = True,
    **settings: Unpack[TrainingKeywords],
) -> "Model":
    """The `train` command as a function.

    Args:
        genotype: a search's result or folder, whose winner is trained; a genotype; or a preset.
        data: as for `run_search`. By default, the search's.
        epochs: by default, the recipe's.
        space: your own space, if it builds the network. A result of this process has it already.
        ops: your own operations, likewise.
        seed: decides the initial weights and the batches.
        out: a folder for the model, from which the same call resumes.
        verbose: print progress.
    """
    from mfnas_jax.training.final import prepare, train_model
    from mfnas_jax.training.final_config import TrainConfig

    text = None if genotype is None or isinstance(genotype, Result) else str(genotype)
    named = {"genotype": text, "data": data, "epochs": epochs, "space": space, "ops": ops}
    config, own = split_keywords(TrainConfig, {**settings, **named, "seed": seed, "out": out})
    if config.dry_run:
        raise InputError("dry_run belongs to the command; call models.size.network_size instead")
    if config.coordinator:
        raise InputError("training across hosts belongs to the train command")
    origins = origins_of(own.space or config.space, own.ops or config.ops)
    find_origin = (
        (lambda *_: origins.of(genotype)) if isinstance(genotype, Result) else origins.read
    )
    with tempfile.TemporaryDirectory() as scratch:
        training = prepare(config, own.data, find_origin)
        model = train_model(training, Path(config.out or scratch), say if verbose else silent)
    assert model is not None
    return model


def evaluate_model(model: "Model", data: Any, **settings: Unpack[DataKeywords]) -> "Scores":
    """The `evaluate` command as a function. `data` is as for `run_search`."""
    from mfnas_jax.training.model_data import evaluate, open_for

    return evaluate(open_for(model, load_settings(DataSettings, settings), data))


def load_result(folder: str | os.PathLike[str]) -> Result:
    """The result of the search in a folder, as far as it has come."""
    if (result := read_search(Path(folder).expanduser())[2]) is None:
        raise SearchError(f"no trial in {folder} has succeeded yet")
    return result


def load_model(folder: str | os.PathLike[str]) -> "Model":
    """The model that `train` left in a folder, or that `Model.save` wrote."""
    from mfnas_jax.training.model import Model

    return Model.load(folder)
