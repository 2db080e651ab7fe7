"""A trained classifier: its weights, its preprocessing and its class names."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from mfnas_jax._support.folders import FORMAT, MODEL
from mfnas_jax._support.npz import FAULTS, open_npz, write_npz
from mfnas_jax.data.arrays import as_images, channels_last
from mfnas_jax.data.format1 import TopByte
from mfnas_jax.data.scales import Scale
from mfnas_jax.data.sources import Label, Part, Source, whole
from mfnas_jax.data.splits import Split
from mfnas_jax.errors import InputError, one_line
from mfnas_jax.models.blueprints import Skeleton, blueprint
from mfnas_jax.models.layers import Blueprint
from mfnas_jax.models.storage import cells_from_json, cells_to_json
from mfnas_jax.spaces import parse_genotype
from mfnas_jax.training.augment import Normalisation
from mfnas_jax.training.engines.choice import build_engine
from mfnas_jax.training.evaluation import split_logits, views_of
from mfnas_jax.training.metrics import Scores
from mfnas_jax.training.recipes import RECIPES, Metric
from mfnas_jax.training.step import Engine, Task, TrainState

_PIXELS_A_BATCH = 2**16


@dataclass(frozen=True)
class Description:
    """All of a model but its weights."""

    genotype: str
    skeleton: Skeleton
    class_names: tuple[str, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    centre_share: float | None  # what is kept of an image's centre; None resizes all of it
    test_accuracy: float | None = None
    losses: tuple[float, ...] = field(default=(), repr=False)
    scale: Scale | None = None  # None in format 1
    labels: tuple[Label, ...] = ()  # each class's label, if it was trained on arrays
    channels_first: bool = False  # as those arrays were given
    metric: Metric = "accuracy"
    test: Scores | None = None
    mirrored: bool = False  # whether it averages its logits with those of the mirror image


@dataclass(frozen=True, eq=False)
class Model:
    description: Description
    weights: dict[str, np.ndarray] = field(repr=False)  # by Flax path
    network: Blueprint = field(repr=False)  # its layers
    # The fingerprints of the images that it was trained or searched on; format 1 has none.
    learned: np.ndarray | None = field(default=None, repr=False)
    _engines: dict[int, Engine] = field(default_factory=dict, repr=False)

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.description.class_names

    @property
    def test_accuracy(self) -> float | None:
        return self.description.test_accuracy

    @property
    def test(self) -> Scores | None:
        """The test result in full: intervals, the majority class's score and each recall."""
        return self.description.test

    @property
    def scale(self) -> Scale:
        return self.description.scale or TopByte()

    @property
    def losses(self) -> tuple[float, ...]:
        """The mean training loss of each epoch."""
        return self.description.losses

    @cached_property
    def task(self) -> Task:
        about = self.description
        recipe = replace(RECIPES["nb201"], precision="float32")
        return Task(self.network, recipe, Normalisation(about.mean, about.std))

    @cached_property
    def state(self) -> TrainState:
        params, stats = self.task.layout.flatten(self.weights)
        return TrainState(params, stats, np.zeros_like(params))

    def split(self, part: Part) -> Split:
        """Those images, in the size and scale that the model takes."""
        about = self.description
        split = Split([part], about.skeleton.image_shape, about.centre_share, scale=self.scale)
        split.load()
        return split

    def probabilities(self, images: Any) -> np.ndarray:
        """[num, classes], for a list of image files or an array [num, height, width, channels]."""
        images = [images] if isinstance(images, str | os.PathLike) else images
        items: Any = images if hasattr(images, "shape") else list(images)
        if not len(items):
            return np.zeros((0, len(self.class_names)), np.float32)
        about, shape = self.description, self.description.skeleton.image_shape
        one_image = (shape[2], *shape[:2]) if about.channels_first else shape
        if isinstance(items[0], str | os.PathLike):
            items = [Path(name).expanduser() for name in items]
        elif (items := as_images(items, "images")).shape == one_image and shape[2] > 1:
            raise InputError("give a batch of images; for one image, that is image[None]")
        else:
            items = self.scale.conform(
                channels_last(items, about.channels_first, shape[2]), "images"
            )
        source = Source("images", items, np.zeros(len(items), int))
        logits = self.logits(self.split(whole(source)))
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def logits(self, split: Split) -> np.ndarray:
        shape = split.shape
        size = 64 if shape[0] * shape[1] * 16 < _PIXELS_A_BATCH and len(split) > 64 else 16
        if size not in self._engines:
            task = replace(self.task, recipe=replace(self.task.recipe, batch_size=size))
            self._engines[size] = build_engine(task, trains=False)
        views = views_of(self.description.mirrored)
        return split_logits(self._engines[size], self.state, split, size, views)

    def predict(self, images: Iterable[Any]) -> list[Label]:
        """The most probable class of each image: its label in the training arrays, or its name."""
        labels = self.description.labels or self.class_names
        return [labels[i] for i in self.probabilities(images).argmax(axis=1)]

    def save(self, folder: str | os.PathLike[str]) -> None:
        about = {"format": FORMAT, **msgspec.to_builtins(self.description)}
        about["layers"] = cells_to_json(self.network)
        arrays = self.weights | ({} if self.learned is None else {"learned": self.learned})
        path = Path(folder, MODEL).expanduser()
        if path.exists():
            try:
                self.load(path)
            except InputError:
                raise InputError(
                    f"{path} is not a model of mfnas-jax; choose another folder"
                ) from None
        path.parent.mkdir(parents=True, exist_ok=True)
        write_npz(path, {"description": json.dumps(about), **arrays})

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        given = Path(folder).expanduser()
        path = given if given.is_file() else given / MODEL
        if not path.exists():
            raise InputError(f"{folder} holds no trained model; `auto` or `train` makes one")
        try:
            with open_npz(path) as file:
                weights = dict(file)
            about = json.loads(str(weights.pop("description")))
            if about["format"] > FORMAT:
                raise ValueError("it was written by a newer mfnas-jax")
            description = msgspec.convert(about, Description)
            if "layers" in about:
                network = cells_from_json(about["layers"], description.skeleton.image_shape)
            else:  # format 1 has only built-in operations
                network = blueprint(parse_genotype(description.genotype), description.skeleton)
            model = cls(description, weights, network, weights.pop("learned", None))
            if {p: w.shape for p, w in weights.items()} != model._shapes():
                raise ValueError("its weights do not fit its network")
        except (*FAULTS, TypeError, ArithmeticError, msgspec.ValidationError) as error:
            raise InputError(f"cannot read the model {path}: {one_line(error)}") from None
        return model

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {path: weight.shape for path, weight in self.task.layout.weights.items()}
