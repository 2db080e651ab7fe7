"""Open a data set of any kind."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mfnas_jax.data.array_files import IMAGENET16_FIRST, read_imagenet16, read_npz
from mfnas_jax.data.arrays import open_arrays
from mfnas_jax.data.columns import Columns
from mfnas_jax.data.image_folders import open_folder
from mfnas_jax.data.image_lists import lists_among, open_csv, open_frame, open_paths
from mfnas_jax.data.listings import files_in, subfolders
from mfnas_jax.data.names import ChannelAxis
from mfnas_jax.data.sources import Catalog
from mfnas_jax.errors import InputError

_NOT_READ = dict.fromkeys((".xlsx", ".xls", ".ods"), "save it as UTF-8 CSV")
_NOT_READ |= dict.fromkeys((".tar", ".tgz", ".gz", ".7z", ".rar"), "unpack it, or give a zip")

type Data = str | os.PathLike[str] | Mapping[str, Any] | tuple[Any, Any]


class Reading(NamedTuple):
    """What the user says of their data, where it does not speak for itself."""

    channel_axis: ChannelAxis | None = None
    skip_damaged: bool = False
    columns: Columns = Columns()


def open_with(
    data: Data,
    arrays: Callable[[Mapping[str, Any], str], Catalog],
    folder: Callable[[Path], Catalog],
) -> Catalog:
    if isinstance(data, tuple) and len(data) == 2:
        return arrays({"x": data[0], "y": data[1]}, "arrays")
    if isinstance(data, Mapping):
        return arrays(data, "arrays")
    if not isinstance(data, str | os.PathLike):
        raise InputError("data must be a name, a path, (images, labels), a mapping or a data frame")
    if ((path := Path(data).expanduser()) / IMAGENET16_FIRST).exists():
        return arrays(read_imagenet16(path), "imagenet16-120")
    if path.is_dir():
        return folder(path)
    if path.is_file():
        if path.suffix.lower() in _NOT_READ:
            raise InputError(f"{path} is not read; {_NOT_READ[path.suffix.lower()]}")
        return arrays(read_npz(path), path.name)
    if not is_tfds_name(name := os.fspath(data)):
        raise InputError(f"no such file or folder: {data}")
    from mfnas_jax.data.tfds import open_tfds  # slow to import

    return open_tfds(name)


def is_tfds_name(text: str) -> bool:
    return bool(re.fullmatch(r"[a-z][a-z0-9_]*(/\w+)?(:[\d.*]+)?", text))


def _open_place(place: Path, reading: Reading) -> Catalog:
    """A folder or a zip. If it has no folders of classes, its files may list its images."""
    try:
        catalog, fault = open_folder(place), None
        if np.count_nonzero(catalog.class_sizes) > 1:
            return catalog
    except InputError as error:
        fault = error
    inner = list(subfolders(place).values())
    inner = [place, *inner, *(path for folder in inner for path in subfolders(folder).values())]
    if parquet := [path for folder in inner for path in files_in(folder) if _is_parquet(path)]:
        return _open_parquet(place, parquet, reading.columns)
    for folder in inner[: 1 + (len(subfolders(place)) == 1)]:
        if lists := lists_among(files_in(folder)):
            return open_csv(lists, reading.columns, reading.skip_damaged)
    if fault:
        raise fault
    return catalog


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _open_parquet(root: Path, paths: list[Path], columns: Columns) -> Catalog:
    from mfnas_jax.data.parquet import open_parquet  # slow to import

    return open_parquet(root, paths, columns)


def _open_list(data: Data, reading: Reading) -> Catalog | None:
    if hasattr(data, "columns"):
        return open_frame(data, reading.columns, reading.skip_damaged)
    if isinstance(data, tuple) and len(data) == 2 and isinstance(data[0], Iterable):
        listed = getattr(data[0], "ndim", 1) == 1 and next(iter(data[0]), None)
        if isinstance(listed, str | os.PathLike):
            return open_paths(*data, reading.skip_damaged)
    if isinstance(data, str | os.PathLike) and (path := Path(data).expanduser()).is_file():
        if re.search(r"\.(csv|tsv|txt|jsonl?)(\.gz)?$", path.name, re.I):
            return open_csv([path], reading.columns, reading.skip_damaged)
        if _is_parquet(path):
            return _open_parquet(path, [path], reading.columns)
        if path.suffix.lower() == ".zip":
            return _open_place(path, reading)
    return None


def open_any(data: Data, reading: Reading) -> Catalog:
    """Whatever its classes are."""
    catalog = _open_list(data, reading) or open_with(
        data,
        lambda arrays, name: open_arrays(arrays, name, reading.channel_axis),
        lambda folder: _open_place(folder, reading),
    )
    if any(reading.columns) and not catalog.has_columns:
        raise InputError(f"{catalog.name} is not a list of images, so it has no columns to name")
    return catalog


def open_catalog(data: Data, reading: Reading = Reading()) -> Catalog:  # noqa: B008
    """Open any data that a classifier can be trained on."""
    catalog = open_any(data, reading)
    names = catalog.class_names
    if len(names) < 2:
        raise InputError(f"{catalog.name} has a single class, {names[0]!r}; it needs at least two")
    if catalog.train.labels.min() < 0:
        raise InputError(f"{catalog.name} has training images without a label")
    check_classes(catalog, catalog.train.labels)
    return catalog


def check_classes(catalog: Catalog, labels: np.ndarray) -> None:
    names = catalog.class_names
    for label in np.flatnonzero(np.bincount(labels, minlength=len(names)) == 0)[:1]:
        raise InputError(f"class {names[label]!r} in {catalog.name} has no training images")
