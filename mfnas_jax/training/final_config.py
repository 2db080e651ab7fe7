"""The settings of a final training, and the network and recipe that they stand for."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from mfnas_jax import folders
from mfnas_jax.data.datasets import open_dataset
from mfnas_jax.errors import InputError
from mfnas_jax.models.blueprints import Skeleton
from mfnas_jax.models.layout import Shape
from mfnas_jax.models.size import network_size
from mfnas_jax.recipes import Recipe, TrainingSettings
from mfnas_jax.settings import Count, setting
from mfnas_jax.spaces import PRESETS, Genotype, parse_genotype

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


def resolve(config: TrainConfig) -> tuple[TrainConfig, Genotype, Recipe]:
    """Read the genotype. From a search's folder, also take the data that it ran on."""
    if config.genotype is None:
        raise InputError(
            f"genotype is needed: a genotype, a search's folder, or {', '.join(PRESETS)}"
        )
    text, folder = config.genotype, Path(config.genotype).expanduser()
    is_genotype = text.lower() in PRESETS or "|" in text or "normal_concat" in text
    if not is_genotype and len(text) < 250 * len(folder.parts) and folder.is_dir():
        stored, result = folders.read_config(folder), folders.read_result(folder)
        if stored.get("command") not in ("search", "train"):
            raise InputError(f"{folder} is not the folder of a search")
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


def final_skeleton(
    config: TrainConfig, space: str, recipe: Recipe, classes: int, shape: Shape
) -> Skeleton:
    cells, channels = (17, 16) if space == "nb201" else (14, 48) if recipe.imagenet else (20, 36)
    return Skeleton(
        config.cells or cells, config.channels or channels, classes, shape, recipe.auxiliary > 0
    )


def describe(genotype: Genotype, skeleton: Skeleton, recipe: Recipe) -> dict[str, Any]:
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
    config, genotype, recipe = resolve(config)
    data = config.data or "cifar10"
    if data in _WELL_KNOWN and not Path(data).exists():
        classes, side = _WELL_KNOWN[data][0], config.side(recipe) or _WELL_KNOWN[data][1]
        shape = (side, side, 3)
    else:
        dataset = open_dataset(data, config.side(recipe), config.held_out)
        classes, shape = len(dataset.catalog.class_names), dataset.image_shape
    return describe(
        genotype, final_skeleton(config, genotype.space, recipe, classes, shape), recipe
    )
