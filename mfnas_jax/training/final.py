"""Train one network on all of a data set's learning images, test it, and save it."""

import math
import shutil
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mfnas_jax import folders
from mfnas_jax.data.datasets import Dataset, open_dataset
from mfnas_jax.data.splits import Split
from mfnas_jax.display import Say
from mfnas_jax.errors import InputError
from mfnas_jax.models.blueprints import Skeleton, blueprint
from mfnas_jax.recipes import Recipe
from mfnas_jax.spaces import Genotype
from mfnas_jax.training.allocator import prepare_for_cpu_training
from mfnas_jax.training.augment import Normalisation
from mfnas_jax.training.engines import build_engine
from mfnas_jax.training.evaluation import accuracy
from mfnas_jax.training.final_config import TrainConfig, describe, final_skeleton, resolve
from mfnas_jax.training.hosts import Hosts, join_hosts
from mfnas_jax.training.model import Description, Model
from mfnas_jax.training.pace import Pace
from mfnas_jax.training.step import Task
from mfnas_jax.training.trainer import DivergedError, fit_batch, train


@dataclass(frozen=True)
class Training:
    """A final training whose input has been read and checked."""

    config: TrainConfig
    genotype: Genotype
    recipe: Recipe
    skeleton: Skeleton
    dataset: Dataset
    train: Split
    test: Split | None
    hosts: Hosts


def prepare(config: TrainConfig, arrays: Any = None) -> Training:
    """Join any other hosts, and read every image, so that a fault shows before training starts."""
    prepare_for_cpu_training()
    hosts = join_hosts(config.coordinator, config.hosts, config.host)
    with hosts.together():
        config, genotype, recipe = resolve(config)
        if recipe.batch_size % hosts.total:
            raise InputError(f"{hosts.total} hosts cannot share a batch of {recipe.batch_size}")
        blueprint(genotype, Skeleton(cells=3))  # an unknown operation shows before a long load
        data = (config.data or "cifar10") if arrays is None else arrays
        dataset = open_dataset(data, config.side(recipe), config.held_out)
        classes = len(dataset.catalog.class_names)
        skeleton = final_skeleton(config, genotype.space, recipe, classes, dataset.image_shape)
        learning = dataset.split(dataset.learning, recipe.centre_share, recipe.imagenet)
        test = dataset.split(parts, recipe.centre_share) if (parts := dataset.test()) else None
    return Training(config, genotype, recipe, skeleton, dataset, learning, test, hosts)


def train_model(training: Training, folder: Path, say: Say) -> Model | None:
    """Train in `folder`, or resume there. A finished training is only read back.

    Of several hosts, only the first uses its folder and gets the model.
    """
    config, hosts = training.config, training.hosts
    summary = describe(training.genotype, training.skeleton, training.recipe)
    identity = {"command": "train", **summary, "seed": config.seed, **training.dataset.identity()}
    if training.test:
        identity["test_content"] = training.test.parts[0][0].digest()
    with ExitStack() as stack:
        with hosts.together(same=identity):
            if hosts.is_first:
                stack.enter_context(folders.claim(folder, identity, config.notes()))
        if not hosts.from_first((folder / folders.RESULT).exists()):
            say(f"Training {summary['params']:,} parameters on {training.dataset.catalog.name}")
            say(training.dataset.describe(train=len(training.train), test=len(training.test or ())))
            model = _train(training, folder / folders.CHECKPOINTS, say)
            outcome = {
                "test_accuracy": model.test_accuracy,
                "test_images": len(training.test or ()),
            }
            with hosts.together():
                if hosts.is_first:
                    model.save(folder)
                    result = {**outcome, **summary, "class_names": model.class_names}
                    result["losses"] = model.losses
                    folders.write_json(folder / folders.RESULT, result)
        if not hosts.is_first:
            return None
        shutil.rmtree(folder / folders.CHECKPOINTS, ignore_errors=True)
        return Model.load(folder)


def _train(training: Training, folder: Path, say: Say) -> Model:
    split, hosts, seed = training.train, training.hosts, training.config.seed
    recipe = fit_batch(training.recipe, len(split), hosts.total)
    normalise = Normalisation(*split.statistics())
    task = Task(blueprint(training.genotype, training.skeleton), recipe, normalise)
    engine, on_step = build_engine(task, hosts=hosts.total), Pace(say).follow("", recipe.epochs)
    state, losses = train(task, engine, split, recipe.epochs, seed, folder, on_step, hosts)
    # Hosts test alike, each at its own share of a batch, so that none waits for another.
    size = recipe.batch_size // hosts.total
    score = accuracy(engine, state, training.test, size) if training.test else None
    if score is not None and math.isnan(score):
        raise DivergedError("the trained network's outputs overflow; lower the learning rate")
    description = Description(
        str(training.genotype),
        replace(training.skeleton, auxiliary=False),
        training.dataset.catalog.class_names,
        *normalise,
        recipe.centre_share,
        score,
        tuple(losses),
    )
    named = task.layout.named(state.params, state.stats)
    weights = {path: value for path, value in named.items() if not path.startswith("auxiliary/")}
    return Model(description, weights)
