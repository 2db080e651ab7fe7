"""Files that hold a whole data set as arrays: a `.npz`, and ImageNet16's batches."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mfnas_jax._support.npz import FAULTS, open_npz
from mfnas_jax._support.pickles import load_plain_data
from mfnas_jax.errors import InputError

IMAGENET16_FIRST = "train_data_batch_1"


class Lazy(Mapping[str, Any]):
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


def read_npz(path: Path) -> Lazy:
    def read(key: str | None) -> Any:
        try:
            with open_npz(path) as file:
                return file.files if key is None else file[key]
        except (OSError, *FAULTS) as error:
            if "allow_pickle" in str(error):
                raise InputError(
                    f"{key} in {path} holds Python objects, which are unsafe to load; "
                    "save it with a numeric dtype, or with astype(str)"
                ) from None
            raise InputError(f"cannot read {path} as a .npz file: {error}") from None

    return Lazy(read(None), read)


def read_imagenet16(folder: Path) -> Lazy:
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
    return Lazy(keys, lambda key: split(key[:-2])[key[-1] == "y"])
