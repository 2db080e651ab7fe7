"""Train one network on all of a data set's learning images, test it, and save it."""

import shutil
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mfnas_jax._support import folders
from mfnas_jax._support.display import Say
from mfnas_jax._support.npz import write_array
from mfnas_jax.data.datasets import Dataset
from mfnas_jax.data.sources import keys_of
from mfnas_jax.data.splits import Split
from mfnas_jax.errors import InputError
from mfnas_jax.models.blueprints import Skeleton
from mfnas_jax.spaces import CellSpace
from mfnas_jax.training.allocator import prepare_for_cpu_training
from mfnas_jax.training.augment import Normalisation
from mfnas_jax.training.engines.choice import build_engine
from mfnas_jax.training.evaluation import split_logits
from mfnas_jax.training.final_config import TrainConfig, describe, final_recipe, final_skeleton
from mfnas_jax.training.final_data import unsearched_test
from mfnas_jax.training.hosts import Hosts, join_hosts
from mfnas_jax.training.metrics import Scores, choose_metric, score_test, weighted_for
from mfnas_jax.training.model import Description, Model
from mfnas_jax.training.origins import FindOrigin, Origin, bare_origin
from mfnas_jax.training.progress import Progress
from mfnas_jax.training.recipes import Metric, Recipe
from mfnas_jax.training.step import Task
from mfnas_jax.training.trainer import DivergedError, fit_batch, train


@dataclass(frozen=True)
class Training:
    """A final training whose input has been read and checked."""

    config: TrainConfig
    origin: Origin
    recipe: Recipe
    skeleton: Skeleton
    metric: Metric
    dataset: Dataset
    train: Split
    test: Split | None
    searched: np.ndarray  # the fingerprints of the images that the cell was chosen by
    hosts: Hosts
    run_format: int
    remarks: tuple[str, ...]

    @property
    def summary(self) -> dict[str, Any]:
        return describe(self.origin, self.skeleton, self.recipe, self.metric)


def prepare(
    config: TrainConfig, arrays: Any = None, find_origin: FindOrigin = bare_origin
) -> Training:
    """Join any other hosts, and read every image, so that a fault shows before training starts."""
    prepare_for_cpu_training()
    hosts = join_hosts(config.coordinator, config.hosts, config.host)
    with hosts.together():
        run_format = config.run_format() if hosts.is_first else 0
    run_format = int(hosts.from_first(run_format))
    with hosts.together():
        origin = find_origin(config.genotype, run_format)
        arrays = origin.arrays if arrays is None and config.data is None else arrays
        config = origin.inherited(config, arrays is not None, run_format)
        recipe = final_recipe(config, origin.space)
        if recipe.batch_size % hosts.total:
            raise InputError(f"{hosts.total} hosts cannot share a batch of {recipe.batch_size}")
        # An unknown operation shows before a long load.
        origin.space.network(origin.genotype, Skeleton(cells=3))
        data = (config.data or "cifar10") if arrays is None else arrays
        dataset, searched = unsearched_test(config, data, recipe, origin, run_format)
        classes = len(dataset.catalog.class_names)
        skeleton = final_skeleton(config, origin, recipe, classes, dataset.image_shape)
        learning = dataset.split(dataset.learning, recipe.centre_share, recipe.imagenet)
        test = dataset.split(parts, recipe.centre_share) if (parts := dataset.test()) else None
        metric, remarks = choose_metric(config.metric_in(run_format), dataset.catalog.class_sizes)
        recipe = weighted_for(metric, recipe, learning.labels, classes)
    if (config.max_params or config.max_macs) and isinstance(origin.space, CellSpace):
        remarks.append(
            f"Within the size limit: {skeleton.cells} cells of {skeleton.channels} channels"
        )
    return Training(
        *(config, origin, recipe, skeleton, metric),
        *(dataset, learning, test, searched),
        *(hosts, run_format, (*remarks, *origin.remarks)),
    )


def train_model(training: Training, folder: Path, say: Say) -> Model | None:
    """Train in `folder`, or resume there. A finished training is only read back.

    Of several hosts, only the first uses its folder and gets the model.
    """
    config, hosts, dataset = training.config, training.hosts, training.dataset
    identity = {"command": "train", **training.summary, "seed": config.seed, **dataset.identity()}
    identity["test_content"] = dataset.digest(dataset.test()) if training.test else None
    notes = config.notes() | {"max_params": config.max_params, "max_macs": config.max_macs}
    record = training.origin.space.record()
    identity |= {"operations": record.get("operations")}
    notes |= {name: value for name, value in record.items() if name not in identity}
    with ExitStack() as stack:
        with hosts.together(same=identity):
            if hosts.is_first:
                stack.enter_context(folders.claim(folder, identity, notes))
                if len(training.searched):  # for a training that takes its cell from this one
                    write_array(folder / folders.SEARCHED, training.searched)
        if not hosts.from_first((folder / folders.MODEL).exists()):
            say(f"Training {identity['params']:,} parameters on {dataset.catalog.name}")
            counts = {"train": len(training.train), "test": len(training.test or ())}
            for line in (*dataset.describe(**counts), *training.remarks):
                say(line)
            model = _train(training, folder / folders.CHECKPOINTS, say)
            with hosts.together():
                if hosts.is_first:
                    model.save(folder)
        if not hosts.is_first:
            return None
        model = _read_back(training, folder)
        if not folders.intact_result(folder):
            folders.write_json(folder / folders.RESULT, result_of(training, model))
        shutil.rmtree(folder / folders.CHECKPOINTS, ignore_errors=True)
        return model


def result_of(training: Training, model: Model) -> dict[str, Any]:
    """The content of result.json."""
    return {
        "test_accuracy": model.test_accuracy,
        "test_images": len(training.test or ()),
        "test": msgspec.to_builtins(model.test),
        **training.summary,
        "class_names": model.class_names,
        "losses": model.losses,
    }


def _read_back(training: Training, folder: Path) -> Model:
    model = Model.load(folder)
    about = model.description
    if training.run_format > 1:
        return model
    # Format 1's digest missed class names and the content of files, but its model knows of both.
    same_pixels = np.allclose((about.mean, about.std), training.train.statistics(), 0, 1e-6)
    if about.class_names != training.dataset.catalog.class_names or not same_pixels:
        raise InputError(f"{folder} holds a model of other data; choose another folder")
    if training.test and not about.test:
        scores = _scores(training, training.test, model.logits(training.test))
        return Model(replace(about, test=scores), model.weights, model.network)
    return model


def _scores(training: Training, test: Split, logits: np.ndarray) -> Scores:
    if not np.isfinite(logits).all():
        raise DivergedError("the trained network's outputs overflow; lower the learning rate")
    keys = keys_of(test.parts) if training.run_format > 1 else np.arange(len(test))
    return score_test(logits, test.labels, keys, training.dataset.test_copies)


def _train(training: Training, folder: Path, say: Say) -> Model:
    split, hosts, seed = training.train, training.hosts, training.config.seed
    recipe = fit_batch(training.recipe, len(split), hosts.total)
    normalise = Normalisation(*split.statistics())
    network = training.origin.space.network(training.origin.genotype, training.skeleton)
    task = Task(network, recipe, normalise)
    progress = Progress(say)
    with progress.compiling():
        engine = build_engine(task, hosts=hosts.total, say=say)
    on_step = progress.follow("", recipe.epochs)
    state, losses = train(task, engine, split, recipe.epochs, seed, folder, on_step, hosts)
    # Hosts test alike, each at its own share of a batch, so that none waits for another.
    size = recipe.batch_size // hosts.total
    test, catalog = training.test, training.dataset.catalog
    scores = _scores(training, test, split_logits(engine, state, test, size)) if test else None
    description = Description(
        str(training.origin.genotype),
        replace(training.skeleton, auxiliary=False),
        catalog.class_names,
        *normalise,
        split.centre_share,
        scores.accuracy if scores else None,
        tuple(losses),
        split.scale if training.run_format > 1 else None,
        catalog.labels,
        catalog.channels_first,
        training.metric,
        scores,
    )
    named = task.layout.named(state.params, state.stats)
    weights = {path: value for path, value in named.items() if not path.startswith("auxiliary/")}
    learned = None
    if training.run_format > 1:
        learned = np.union1d(keys_of(training.dataset.learning), training.searched)
    return Model(description, weights, replace(network, auxiliary=None), learned)
