"""Images in one folder a class, with or without train, validation and test folders."""

import csv
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

from mfnas_jax._support.archives import open_file
from mfnas_jax.data.folder_layouts import Classes, class_numbers, find_layout
from mfnas_jax.data.listings import image_files, lineage, walk_images
from mfnas_jax.data.sources import Catalog, Source
from mfnas_jax.errors import InputError


def _annotated(annotations: Path) -> Iterable[tuple[str, list[Path]]]:
    with open_file(annotations) as opened:
        rows = csv.reader(opened.read().decode("utf-8-sig", "replace").splitlines(), "excel-tab")
    class_of = {row[0].strip(): row[1].strip() for row in rows if len(row) > 1}
    for file in image_files(annotations.parent):
        if file.name not in class_of:
            raise InputError(f"{annotations} has no line of {file.name}, a tab and a class")
        yield class_of[file.name], [file]


def open_folder(root: Path) -> Catalog:
    root = root.absolute()  # for workers that start elsewhere
    splits, remarks = find_layout(root)
    train = splits["train"]
    assert isinstance(train, dict)
    number_of = class_numbers(list(train))
    # A link in a class's folder brings in neither another class nor a folder that holds one.
    barred = lineage(
        p for split in splits.values() if isinstance(split, dict) for p in split.values()
    )

    def source(split: Classes | Path) -> Source:
        if isinstance(split, Path):
            place, groups = split, _annotated(split)
        else:
            place = next((path.parent for path in split.values()), root)
            groups = ((name, list(walk_images(path, barred))) for name, path in split.items())
        files, labels = [], []
        for name, images in groups:
            if (number := number_of(name)) is None and images:
                raise InputError(f"class {name!r} in {place} has no training images")
            files += images
            labels += [number] * len(images)
        if not files:
            raise InputError(f"{place} has no images in folders named after their classes")
        return Source(str(place), files, np.array(labels))

    valid, test = (partial(source, splits[s]) if s in splits else None for s in ("valid", "test"))
    return Catalog(root.resolve().name, tuple(train), source(train), valid, test, tuple(remarks))
