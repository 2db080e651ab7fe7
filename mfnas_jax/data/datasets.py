"""Open a data set of any kind, and split it for a search or for a final training."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from mfnas_jax.data.arrays import IMAGENET16_FIRST, open_arrays, open_imagenet16, open_npz
from mfnas_jax.data.image_folders import open_folder
from mfnas_jax.data.pixels import item_shape
from mfnas_jax.data.sources import Catalog, Source
from mfnas_jax.data.splits import Split
from mfnas_jax.errors import InputError
from mfnas_jax.models.layout import Shape

Data: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | tuple[Any, Any]
Part = tuple[Source, np.ndarray]

DEFAULT_SIDE = 64
MAX_NATIVE_SIDE = 128


def open_catalog(data: Data) -> Catalog:
    """Open a folder, a `.npz` file, a TFDS name, a mapping of arrays, or `(images, labels)`."""
    if isinstance(data, tuple) and len(data) == 2:
        catalog = open_arrays({"x": data[0], "y": data[1]})
    elif isinstance(data, Mapping):
        catalog = open_arrays(data)
    elif not isinstance(data, str | os.PathLike):
        raise InputError("data must be a name, a path, (images, labels) or a mapping of arrays")
    elif (path := Path(data).expanduser()).is_dir():
        catalog = open_imagenet16(path) if (path / IMAGENET16_FIRST).exists() else open_folder(path)
    elif path.is_file():
        catalog = open_npz(path)
    elif re.fullmatch(r"[a-z][a-z0-9_]*(/\w+)?(:[\d.*]+)?", name := os.fspath(data)):
        from mfnas_jax.data.tfds import open_tfds  # slow to import

        catalog = open_tfds(name)
    else:
        raise InputError(f"no such file or folder: {data}")

    names = catalog.class_names
    if len(names) < 2:
        raise InputError(f"{catalog.name} has a single class, {names[0]!r}; it needs at least two")
    if catalog.train.labels.min() < 0:
        raise InputError(f"{catalog.name} has training images without a label")
    for label in np.flatnonzero(np.bincount(catalog.train.labels, minlength=len(names)) == 0)[:1]:
        raise InputError(f"class {names[label]!r} in {catalog.name} has no training images")
    return catalog


def _whole(source: Source) -> Part:
    return source, np.arange(len(source.labels))


def _divide(part: Part, keys: np.ndarray, fraction: float, keep: int) -> tuple[Part, Part]:
    """Set aside, from each class, the share with the lowest keys, leaving it at least `keep`."""
    source, indices = part
    order = np.lexsort((keys, source.labels[indices]))
    _, starts, counts = np.unique(
        source.labels[indices][order], return_index=True, return_counts=True
    )
    wanted = np.maximum(np.rint(fraction * counts), fraction > 0)
    rank = np.arange(len(order)) - np.repeat(starts, counts)
    aside = rank < np.repeat(np.minimum(wanted, counts - keep), counts)
    return (source, np.sort(indices[order[~aside]])), (source, np.sort(indices[order[aside]]))


@dataclass(frozen=True)
class Dataset:
    """A data set with its test images set apart."""

    catalog: Catalog
    learning: list[Part]  # the training part, then the set's own validation split if it has one
    held_out: Part | None  # the test images, if the set has no split for them
    image_shape: Shape

    def identity(self) -> dict[str, Any]:
        """What a run folder records. It does not open a test split."""
        content = "-".join(f"{source.digest()}/{len(taken)}" for source, taken in self.learning)
        return {"data_content": content, "image_shape": self.image_shape}

    def describe(self, **counts: int) -> str:
        images = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        held = (
            f"; {len(self.held_out[1]):,} held out for the final test"
            if self.held_out and "test" not in counts
            else ""
        )
        size = " x ".join(map(str, self.image_shape))
        return f"{len(self.catalog.class_names)} classes, images of {size}: {images}{held}"

    def for_search(self, valid_fraction: float, seed: int) -> tuple[list[Part], list[Part]]:
        """The training and the validation images."""
        if len(self.learning) == 2:
            return self.learning[:1], self.learning[1:]
        keys = np.random.default_rng(seed).random(len(self.learning[0][1]))
        train, valid = _divide(self.learning[0], keys, valid_fraction, keep=1)
        if not len(valid[1]):
            raise InputError(
                f"{self.catalog.name} has too few images to set some aside to validate"
            )
        return [train], [valid]

    def test(self) -> list[Part]:
        if self.held_out is not None:
            return [self.held_out] if len(self.held_out[1]) else []
        opened = self.catalog.test or self.catalog.valid
        part = _whole(opened()) if opened else None
        return [part] if part and part[0].labels.min() >= 0 else []

    def split(self, parts: list[Part], centre_share: float, random_crops: bool = False) -> Split:
        split = Split(parts, self.image_shape, centre_share, random_crops)
        split.load()
        return split


def open_dataset(data: Data, image_size: int | None, test_fraction: float) -> Dataset:
    """Decide which images are for testing, and the size that all are brought to.

    A lone validation split is the test split, as with ImageNet: otherwise a model would be tested
    on the images that it was chosen by. With neither, a share is held out by a rule that takes no
    seed, so that every search and every training agree on it.
    """
    catalog = open_catalog(data)
    learning, held_out = [_whole(catalog.train)], None
    if catalog.valid and catalog.test:
        learning.append(_whole(catalog.valid()))
    elif not catalog.valid and not catalog.test:
        keys = catalog.train.keys
        if keys is None:
            keys = np.random.RandomState(0).random_sample(len(catalog.train.labels))
        learning[0], held_out = _divide(learning[0], keys, test_fraction, keep=2)
    return Dataset(catalog, learning, held_out, _image_shape(learning[0], image_size))


def _image_shape(part: Part, side: int | None) -> Shape:
    """Arrays keep their size. Files keep theirs if it is small and the same for all."""
    source, taken = part
    if isinstance(source.items, np.ndarray):
        height, width, channels = item_shape(source.items[0])
        return side or height, side or width, channels
    shapes: set[Shape] = set()
    for shape in source.map(item_shape, taken):
        shapes.add(shape)
        if shape[2] == 3 and (side or len({seen[:2] for seen in shapes}) > 1):
            break  # no later image can change the answer
    (height, width), *others = {shape[:2] for shape in shapes}
    if side or others or max(height, width) > MAX_NATIVE_SIDE:
        height = width = side or DEFAULT_SIDE
    return height, width, max(shape[2] for shape in shapes)
