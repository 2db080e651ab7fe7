"""What every kind of data set is reduced to, before any image is decoded."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from mfnas_jax.data.pixels import DECODE_ERRORS, Item
from mfnas_jax.errors import InputError
from mfnas_jax.hardware import usable_cores

T = TypeVar("T")
THREADS = min(32, len(usable_cores()))


@dataclass(frozen=True)
class Source:
    """One of a data set's own splits."""

    name: str
    items: Any  # indexed by int, gives an `Item`; an array [num, height, width, channels] or lazy
    labels: np.ndarray
    digest: Callable[[], str] = str  # changes when the content does
    keys: np.ndarray | None = None  # a shuffle that survives adding and removing images

    def apply(self, function: Callable[[Item], T], index: int) -> T:
        """`function` of one image, with a failure reported under the image's name."""
        item = self.items[int(index)]
        try:
            return function(item)
        except DECODE_ERRORS as error:
            name = item if isinstance(item, os.PathLike) else f"{index} of {self.name}"
            unknown_format = "cannot identify" in str(error)
            cause = (
                "it is damaged, or not in a format that Pillow reads" if unknown_format else error
            )
            raise InputError(f"cannot read image {name}: {cause}") from None

    def map(
        self, function: Callable[[Item], T], indices: Sequence[int] | np.ndarray
    ) -> Iterator[T]:
        """`apply` over many images, in order. Decoding releases the GIL, so threads run it."""

        def chunk(part: Iterable[int]) -> list[T]:
            return [self.apply(function, index) for index in part]

        with ThreadPoolExecutor(THREADS) as pool:
            for start in range(0, len(indices), 64 * THREADS):
                group = np.asarray(indices[start : start + 64 * THREADS])
                for results in pool.map(chunk, np.array_split(group, 4 * THREADS)):
                    yield from results


@dataclass(frozen=True)
class Catalog:
    """A data set. Its other splits are opened only when called, so a search never opens `test`."""

    name: str
    class_names: tuple[str, ...]
    train: Source
    valid: Callable[[], Source] | None = None
    test: Callable[[], Source] | None = None
