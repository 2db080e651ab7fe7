"""Some of a data set's images, served as batches from memory or from disk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from mfnas_jax.data.pixels import to_pixels
from mfnas_jax.data.sources import THREADS, Source
from mfnas_jax.hardware import memory_limit
from mfnas_jax.models.layout import Shape

MEMORY_SHARE = 0.2
"""A split that would take more of the machine's memory than this is streamed."""


@dataclass
class Split:
    parts: Sequence[tuple[Source, np.ndarray]]  # sources, and the indices taken from each
    shape: Shape
    centre_share: float = 1.0
    random_crops: bool = False  # these need the originals, so the split is streamed
    labels: np.ndarray = field(init=False)
    _pixels: np.ndarray | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.labels = np.concatenate([s.labels[taken] for s, taken in self.parts]).astype(np.int32)

    def __len__(self) -> int:
        return len(self.labels)

    def load(self) -> None:
        """Decode every image once, which finds any bad one, and keep them if they fit in memory."""
        fits = len(self) * np.prod(self.shape) <= MEMORY_SHARE * memory_limit()
        keep = fits and not self.random_crops
        pixels, start = np.empty((len(self) if keep else 0, *self.shape), np.uint8), 0
        decode = partial(to_pixels, shape=self.shape, share=self.centre_share)
        for source, taken in self.parts:
            if isinstance(source.items, np.ndarray) and not keep:
                continue
            if getattr(source.items, "shape", ())[1:] == self.shape and self.centre_share == 1:
                np.take(source.items, taken, 0, pixels[start : start + len(taken)], mode="clip")
            else:
                for row, image in enumerate(source.map(decode, taken), start):
                    if keep:
                        pixels[row] = image
            start += len(taken)
        self._pixels = pixels if keep else None

    def __getstate__(self) -> dict[str, object]:
        """A worker needs the decoded images or their sources, never both."""
        return vars(self) | ({} if self._pixels is None else {"parts": ()})

    def _read(self, position: int, generator: np.random.Generator | None) -> np.ndarray:
        decode = partial(to_pixels, shape=self.shape, share=self.centre_share, generator=generator)
        for source, taken in self.parts:
            if position < len(taken):
                return source.apply(decode, taken[position])
            position -= len(taken)
        raise IndexError(position)

    def batches(self, positions: np.ndarray, crop_seed: Sequence[int] = ()) -> Iterator[np.ndarray]:
        """The images at `positions` [batches, size]. Random crops are drawn only with a seed."""
        if self._pixels is not None:
            yield from (self._pixels[row] for row in positions)
            return
        import grain  # slow to import, and only large sets need it

        def read(number: int) -> np.ndarray:
            position, random = positions.flat[number], self.random_crops and crop_seed
            generator = np.random.default_rng([*crop_seed, position]) if random else None
            return self._read(position, generator)

        ahead = grain.ReadOptions(
            THREADS, prefetch_buffer_size=max(THREADS, 3 * positions.shape[1])
        )
        images = grain.MapDataset.range(positions.size).map(read).to_iter_dataset(ahead)
        yield from images.batch(positions.shape[1])

    def statistics(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Each channel's mean and standard deviation on 0-255, over up to 50 million pixels."""
        count = min(len(self), max(16, 50_000_000 // (self.shape[0] * self.shape[1])))
        sample = np.linspace(0, len(self) - 1, count).astype(int)
        histograms = np.zeros((self.shape[2], 256))
        for part in np.array_split(sample, count // 512 + 1):
            (images,) = self.batches(part[None])
            histograms += [np.bincount(c.ravel(), minlength=256) for c in np.moveaxis(images, 3, 0)]
        shares, levels = histograms / histograms.sum(axis=1, keepdims=True), np.arange(256)
        mean = shares @ levels
        std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
        return tuple(mean.tolist()), tuple(np.maximum(std, 1).tolist())
