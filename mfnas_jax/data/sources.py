"""What every kind of data set is reduced to, before any image is decoded."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import UnidentifiedImageError

from mfnas_jax._support.hardware import usable_cores
from mfnas_jax.data.decoding import Item
from mfnas_jax.errors import InputError

THREADS = min(32, len(usable_cores()))
NO_KEYS = np.zeros(0, np.uint64)

type Label = bool | int | float | str


class UnreadableError(InputError):
    """Images that cannot be used: the cause of each, by its name."""

    def __init__(self, causes: dict[str, str], advice: str = "") -> None:
        by_cause: dict[str, list[str]] = {}
        for name, cause in causes.items():
            by_cause.setdefault(cause, []).append(name)
        self.causes, self.advice = causes, advice
        self.listing = "; ".join(f"{', '.join(v)}: {cause}" for cause, v in by_cause.items())
        images = "image" if len(causes) == 1 else f"{len(causes):,} images:"
        super().__init__(f"cannot read {images} {self.listing}{advice and '; '}{advice}")

    def __reduce__(self) -> tuple[Any, ...]:  # a worker sends it to its search
        return type(self), (self.causes, self.advice)


@dataclass(frozen=True)
class Source:
    """One of a data set's own splits."""

    name: str
    items: Any  # indexed by int, gives an `Item`; an array [num, height, width, channels] or lazy
    labels: np.ndarray
    # A survey fills these in: each image's fingerprint, and the images at the network's size.
    keys: np.ndarray = field(default_factory=NO_KEYS.copy)
    resized: np.ndarray | None = None
    groups: np.ndarray = field(default_factory=NO_KEYS.copy)  # of each image, if a list has them

    def apply[T](self, function: Callable[[Item], T], index: int) -> T:
        """`function` of one image, with a failure reported under the image's name."""
        item = self.items[int(index)]
        try:
            return function(item)
        except MemoryError:
            raise
        except Exception as error:  # Pillow's decoders raise many kinds
            name = str(item) if isinstance(item, os.PathLike) else f"{index} of {self.name}"
            cause = getattr(error, "strerror", None) or str(error).split(" (")[0]
            if isinstance(error, UnidentifiedImageError):
                cause = "damaged, or not in a format that Pillow reads"
            raise UnreadableError({name: cause}) from None

    def attempt[T](
        self, function: Callable[[Item], T], indices: Sequence[int] | np.ndarray
    ) -> Iterator[T | UnreadableError]:
        """`apply` over many images, in order. Decoding releases the GIL, so threads run it."""

        def one(index: int) -> T | UnreadableError:
            try:
                return self.apply(function, index)
            except UnreadableError as error:
                return UnreadableError(error.causes)  # without the frames, which hold its pixels

        def chunk(part: Iterable[int]) -> list[T | UnreadableError]:
            return [one(index) for index in part]

        small = isinstance(self.items, np.ndarray) and self.items[0].size < 2**15
        threads = 1 if small else THREADS  # on small arrays, threads only contend for the GIL
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(indices), 64 * THREADS):
                group = np.asarray(indices[start : start + 64 * THREADS])
                for results in pool.map(chunk, np.array_split(group, 4 * threads)):
                    yield from results

    def map[T](
        self, function: Callable[[Item], T], indices: Sequence[int] | np.ndarray
    ) -> Iterator[T]:
        """`attempt`, ending in one error that names every image that failed."""
        causes: dict[str, str] = {}
        for result in self.attempt(function, indices):
            if not isinstance(result, UnreadableError):
                yield result
            elif isinstance(self.items, np.ndarray):  # the others are alike
                raise result
            else:
                causes |= result.causes
        if causes:
            raise UnreadableError(causes)


type Part = tuple[Source, np.ndarray]
"""A source, and the indices taken from it."""


def whole(source: Source) -> Part:
    return source, np.arange(len(source.labels))


def keys_of(parts: Iterable[Part]) -> np.ndarray:
    return np.concatenate([NO_KEYS, *(source.keys[taken] for source, taken in parts)])


@dataclass(frozen=True)
class Catalog:
    """A data set. Its other splits are opened only when called, so a search never opens `test`."""

    name: str
    class_names: tuple[str, ...]
    train: Source
    valid: Callable[[], Source] | None = None
    test: Callable[[], Source] | None = None
    remarks: tuple[str, ...] = ()  # what it holds that is not used
    labels: tuple[Label, ...] = ()  # each class's label, where arrays gave them
    channels_first: bool = False  # as the arrays were given
    has_columns: bool = False  # whether it is a list of images

    @property
    def class_sizes(self) -> np.ndarray:
        return np.bincount(self.train.labels, minlength=len(self.class_names))
