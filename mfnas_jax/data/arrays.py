"""Images held as arrays: in a `.npz` file, in a mapping from Python, or as ImageNet16."""

import zipfile
import zlib
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mfnas_jax.data.pixels import as_uint8
from mfnas_jax.data.sources import Catalog, Source
from mfnas_jax.errors import InputError
from mfnas_jax.pickles import load_plain_data

_PREFIXES = {"train": ("train", ""), "valid": ("valid", "val", "validation"), "test": ("test",)}
_PAIRS = (("x", "y"), ("images", "labels"))
IMAGENET16_FIRST = "train_data_batch_1"


def as_images(values: Any, name: str) -> np.ndarray:
    """uint8 [num, height, width, channels], from that, from channels first, or from grey."""
    try:
        images = np.asarray(values)
    except ValueError:
        raise InputError(
            f"the images in {name} differ in size; resize them or use a folder"
        ) from None
    if images.ndim not in (3, 4) or not images.size:
        raise InputError(f"{name} must be [num, height, width, channels], not {list(images.shape)}")
    if images.ndim == 3:
        images = images[..., None]
    elif images.shape[1] < images.shape[3] and (
        images.shape[1] <= 4 or images.shape[2] == images.shape[3]
    ):
        images = images.transpose(0, 2, 3, 1)
    return np.ascontiguousarray(as_uint8(images, name))


def _as_labels(values: Any, name: str) -> np.ndarray:
    labels = np.asarray(values)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise InputError(f"{name} must hold one label an image, not {list(labels.shape)}")
    if labels.dtype.kind == "f":
        if not (np.isfinite(labels) & (labels == np.rint(labels))).all():
            raise InputError(f"{name} has labels that are not whole numbers")
        return labels.astype(int)
    if labels.dtype.kind == "S":
        return np.char.decode(labels, errors="replace")
    return labels.astype(str) if labels.dtype.kind == "O" else labels


def _keys(arrays: Mapping[str, Any], split: str) -> tuple[str, str] | None:
    by_lower = {str(key).lower(): key for key in arrays}
    for prefix in _PREFIXES[split]:
        for pair in _PAIRS:
            for form in ("{prefix}_{part}", "{part}_{prefix}"):
                x, y = (form.format(prefix=prefix, part=part).strip("_") for part in pair)
                if x in by_lower and y in by_lower:
                    return by_lower[x], by_lower[y]
    return None


def open_arrays(arrays: Mapping[str, Any], name: str = "arrays") -> Catalog:
    keys = {split: _keys(arrays, split) for split in _PREFIXES}
    if keys["train"] is None:
        found = ", ".join(map(str, arrays)) or "nothing"
        raise InputError(f"{name} needs train_x and train_y, or x and y; it has {found[:200]}")
    known = np.unique(_as_labels(arrays[keys["train"][1]], keys["train"][1]))
    class_names = [str(label) for label in known]
    if "class_names" in arrays:
        given = _as_labels(arrays["class_names"], "class_names").astype(str).tolist()
        if known.dtype.kind != "U" and len(given) == len(known):
            class_names = given
        elif known.dtype.kind in "iu" and known[0] >= 0 and known[-1] < len(given):
            known, class_names = np.arange(len(given)), given
        elif not set(class_names) <= set(given):
            raise InputError(
                f"{name} has {len(given)} class_names for {len(known)} distinct labels"
            )

    def source(x: str, y: str) -> Source:
        images, labels = as_images(arrays[x], x), _as_labels(arrays[y], y)
        if len(images) != len(labels):
            raise InputError(f"{x} has {len(images)} images and {y} has {len(labels)} labels")
        for label in np.setdiff1d(labels, known)[:1]:
            raise InputError(f"label {label} in {y} has no training images")
        indices = np.searchsorted(known, labels)
        return Source(
            x, images, indices, lambda: f"{zlib.crc32(images.data, zlib.crc32(indices.data)):08x}"
        )

    def later(pair: tuple[str, str] | None) -> Callable[[], Source] | None:
        return pair and (lambda: source(*pair))

    train = source(*keys["train"])
    return Catalog(name, tuple(class_names), train, later(keys["valid"]), later(keys["test"]))


class _Lazy(Mapping[str, Any]):
    """Arrays that are read when asked for."""

    def __init__(self, keys: list[str], read: Callable[[str], Any]) -> None:
        self._keys, self._read = keys, read

    def __getitem__(self, key: str) -> Any:
        if key not in self._keys:
            raise KeyError(key)
        return self._read(key)

    def __iter__(self) -> Any:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


def open_npz(path: Path) -> Catalog:
    def read(key: str | None) -> Any:
        try:
            with path.open("rb") as raw, np.lib.npyio.NpzFile(raw) as file:
                return file.files if key is None else file[key]
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            if "allow_pickle" in str(error):
                raise InputError(
                    f"{key} in {path} holds Python objects, which are unsafe to load; "
                    "save it with a numeric dtype, or with astype(str)"
                ) from None
            raise InputError(f"cannot read {path} as a .npz file: {error}") from None

    return open_arrays(_Lazy(read(None), read), path.name)


def open_imagenet16(folder: Path) -> Catalog:
    """ImageNet16-120: the first 120 classes. `val_data` is the test split."""
    files = {"train": [f"train_data_batch_{i}" for i in range(1, 11)], "test": ["val_data"]}
    for name in (*files["train"], *files["test"]):
        if not (folder / name).is_file():
            raise InputError(f"{folder} has some of ImageNet16's files, but not {name}")

    def part(name: str) -> tuple[np.ndarray, np.ndarray]:
        with (folder / name).open("rb") as file:
            batch = load_plain_data(file, str(folder / name))
        try:
            labels = np.asarray(batch["labels"])
            return batch["data"][labels <= 120].reshape(-1, 3, 16, 16), labels[labels <= 120]
        except (KeyError, TypeError, ValueError, IndexError):
            raise InputError(
                f"{folder / name} does not hold ImageNet16's data and labels"
            ) from None

    @cache
    def split(name: str) -> list[np.ndarray]:
        return [np.concatenate(column) for column in zip(*map(part, files[name]), strict=True)]

    keys = ["train_x", "train_y", "test_x", "test_y"]
    return open_arrays(_Lazy(keys, lambda key: split(key[:-2])[key[-1] == "y"]), "imagenet16-120")
