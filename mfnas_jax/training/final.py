"""Train one network on all of a data set's learning images, test it, and save it."""

import math
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from mfnas_jax import folders
from mfnas_jax.data.datasets import Dataset, open_dataset
from mfnas_jax.data.splits import Split
from mfnas_jax.errors import InputError
from mfnas_jax.models.blueprints import Skeleton, blueprint
from mfnas_jax.models.layout import Shape
from mfnas_jax.models.size import network_size
from mfnas_jax.recipes import Recipe, TrainingSettings
from mfnas_jax.settings import Count, setting
from mfnas_jax.spaces import PRESETS, Genotype, parse_genotype
from mfnas_jax.training.allocator import prepare_for_cpu_training
from mfnas_jax.training.augment import Normalisation
from mfnas_jax.training.engines import build_engine
from mfnas_jax.training.evaluation import accuracy
from mfnas_jax.training.hosts import Hosts, join_hosts
from mfnas_jax.training.model import Description, Model
from mfnas_jax.training.pace import Pace
from mfnas_jax.training.step import Task
from mfnas_jax.training.trainer import DivergedError, fit_batch, train

# Classes and image side, so that a dry run needs no download.
_WELL_KNOWN = {
    "cifar10": (10, 32),
    "cifar100": (100, 32),
    "stl10": (10, 96),
    "oxford_flowers102": (102, 64),
    "imagenet2012": (1000, 224),
}


@dataclass(frozen=True, kw_only=True)
class TrainConfig(TrainingSettings):
    """Train a cell's network on your images, test it, and save the model."""

    genotype: str | None = setting(
        None, "a genotype, a preset (mfnas, darts_v2, resnet) or the folder of a finished search"
    )
    epochs: Count | None = setting(None, "epochs (default: the recipe's; 200 nb201, 600 darts)")
    dry_run: bool = setting(False, "print the network's size and the recipe as JSON, and stop")
    coordinator: str | None = setting(
        None, "train across hosts: the first host's HOST:PORT, or auto under Slurm or Open MPI"
    )
    hosts: Count | None = setting(None, "the number of hosts, each of which runs this command")
    host: Annotated[int, Meta(ge=0)] | None = setting(None, "this host's number, from 0")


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


def _resolve(config: TrainConfig) -> tuple[TrainConfig, Genotype, Recipe]:
    """Read the genotype. From a search's folder, also take the data that it ran on."""
    if config.genotype is None:
        raise InputError(
            f"genotype is needed: a genotype, a search's folder, or {', '.join(PRESETS)}"
        )
    text, folder = config.genotype, Path(config.genotype).expanduser()
    is_genotype = text.lower() in PRESETS or "|" in text or "normal_concat" in text
    if not is_genotype and len(text) < 250 * len(folder.parts) and folder.is_dir():
        stored = folders.read_json(folder / folders.CONFIG)
        if not (folder / folders.RESULT).exists():
            raise InputError(f"the run in {folder} has not finished; its own command resumes it")
        if stored.get("command") not in ("search", "train"):
            raise InputError(f"{folder} is not the folder of a search")
        result = folders.read_json(folder / folders.RESULT)
        text = result.get("best", result)["genotype"]
        inherited: dict[str, Any] = {
            name: stored.get(name)
            for name in ("data", "image_size", "test_fraction")
            if getattr(config, name) is None
        }
        config = replace(config, **inherited)
        if config.notes()["data"] == stored.get("data"):
            _check_test_is_unseen(config, stored)
    elif not is_genotype and len(folder.parts) > 1:
        raise InputError(f"no such folder: {text}")
    genotype = parse_genotype(text)
    if genotype.space == "nb201":
        recipe = config.build_recipe("nb201")
    else:
        recipe = config.build_recipe("imagenet-darts" if config.data == "imagenet2012" else "cifar")
    return config, genotype, replace(recipe, epochs=config.epochs or recipe.epochs)


def _check_test_is_unseen(config: TrainConfig, search: dict[str, Any]) -> None:
    before = replace(config, test_fraction=search.get("test_fraction")).held_out
    if search["command"] == "search" and search.get("data") and config.held_out > before:
        raise InputError(
            f"test_fraction {config.held_out:g} would test on images that the search saw; "
            f"it held out {before:g}"
        )


def _skeleton(
    config: TrainConfig, space: str, recipe: Recipe, classes: int, shape: Shape
) -> Skeleton:
    cells, channels = (17, 16) if space == "nb201" else (14, 48) if recipe.imagenet else (20, 36)
    return Skeleton(
        config.cells or cells, config.channels or channels, classes, shape, recipe.auxiliary > 0
    )


def _summary(genotype: Genotype, skeleton: Skeleton, recipe: Recipe) -> dict[str, Any]:
    return {
        "genotype": str(genotype),
        **network_size(genotype, skeleton)._asdict(),
        "cells": skeleton.cells,
        "channels": skeleton.channels,
        "classes": skeleton.classes,
        "image_shape": skeleton.image_shape,
        **vars(recipe),
    }


def dry_run(config: TrainConfig) -> dict[str, Any]:
    """The network's size and the recipe. Nothing is compiled or written."""
    config, genotype, recipe = _resolve(config)
    data = config.data or "cifar10"
    if data in _WELL_KNOWN and not Path(data).exists():
        classes, side = _WELL_KNOWN[data][0], config.side(recipe) or _WELL_KNOWN[data][1]
        shape = (side, side, 3)
    else:
        dataset = open_dataset(data, config.side(recipe), config.held_out)
        classes, shape = len(dataset.catalog.class_names), dataset.image_shape
    return _summary(genotype, _skeleton(config, genotype.space, recipe, classes, shape), recipe)


def prepare(config: TrainConfig, arrays: Any = None) -> Training:
    """Join any other hosts, and read every image, so that a fault shows before training starts."""
    prepare_for_cpu_training()
    hosts = join_hosts(config.coordinator, config.hosts, config.host)
    with hosts.together():
        config, genotype, recipe = _resolve(config)
        if recipe.batch_size % hosts.total:
            raise InputError(f"{hosts.total} hosts cannot share a batch of {recipe.batch_size}")
        blueprint(genotype, Skeleton(cells=3))  # an unknown operation shows before a long load
        data = (config.data or "cifar10") if arrays is None else arrays
        dataset = open_dataset(data, config.side(recipe), config.held_out)
        classes = len(dataset.catalog.class_names)
        skeleton = _skeleton(config, genotype.space, recipe, classes, dataset.image_shape)
        learning = dataset.split(dataset.learning, recipe.centre_share, recipe.imagenet)
        test = dataset.split(parts, recipe.centre_share) if (parts := dataset.test()) else None
    return Training(config, genotype, recipe, skeleton, dataset, learning, test, hosts)


def train_model(training: Training, folder: Path, say: Callable[[str], None]) -> Model | None:
    """Train in `folder`, or resume there. A finished training is only read back.

    Of several hosts, only the first uses its folder and gets the model.
    """
    config, hosts = training.config, training.hosts
    summary = _summary(training.genotype, training.skeleton, training.recipe)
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


def _train(training: Training, folder: Path, say: Callable[[str], None]) -> Model:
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
