"""Any convolution, as a matrix times the image's patches. They are gathered a tile at a time."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax.models.kernels.native import phases
from mfnas_jax.models.kernels.native.calls import MOST_TASKS, Kernel, call, total
from mfnas_jax.models.kernels.native.code import INT, Buffer, Code, Value
from mfnas_jax.models.kernels.native.phases import Phase, Settings, nth, place
from mfnas_jax.models.kernels.native.products import correlate, mix
from mfnas_jax.models.kernels.windows import Window

_TILE = 2**15  # floats
_RUN = 128  # floats of a row, at least


def _tiles(
    code: Code, phase: Phase, source: Buffer, target: Buffer, rectify: bool
) -> Iterator[tuple[Buffer, Buffer]]:
    """This task's tiles of patches, each with the places in `target` that its columns stand for."""
    (down, across), (channels, *_, batch) = phase, source.shape
    taps, a_pixel = len(down.taps) * len(across.taps), batch // code.width
    vectors = len(down.written) * len(across.written) * a_pixel
    if not vectors:
        return
    count = -(-vectors * code.width // max(_TILE // (taps * channels + len(target)), _RUN))
    length = -(-vectors // count // 4) * 4
    tile = code.scratch(taps * channels, length, code.width)
    read, written = (code.scratch(rows, length, element=INT) for rows in (taps, 1))
    for number in code.share(-(-vectors // length)):
        for at in code.range(length):
            vector = number * length + at
            pixel, first = vector // a_pixel, vector % a_pixel * code.width
            row, column = pixel // len(across.written), pixel % len(across.written)
            written[0, at].store(
                place(target, nth(down.written, row), nth(across.written, column), first)
            )
            for i in code.range(len(down.taps)):
                for j in code.range(len(across.taps)):
                    y = row * down.step + nth(down.offsets, i)
                    x = column * across.step + nth(across.offsets, j)
                    read[i * len(across.taps) + j, at].store(place(source, y, x, first))
        _gather(code, source, read, tile, rectify)
        yield tile, written


def _gather(code: Code, image: Buffer, places: Buffer, tile: Buffer, rectify: bool) -> None:
    """`places` is [taps, vectors], and the tile has a row for each tap and channel."""
    for channel in code.range(len(image)):
        for tap in code.range(len(places)):
            for at in code.range(tile.shape[1]):
                offset, target = places[tap, at].load(), tile[tap * len(image) + channel, at]
                with code.either(offset < 0) as (outside, inside):
                    with outside:
                        target.store(code.zeros())
                    with inside:
                        image[channel + 1].moved(offset).prefetch()
                        value = image[channel].moved(offset).load()
                        target.store(value.relu() if rectify else value)


def _alongside(code: Code, image: Buffer, places: Buffer, rectify: bool) -> Buffer:
    """The tile of an image's pixels that lie at the `places` that patches stand for."""
    tile = code.scratch(len(image), places.shape[1], code.width)
    _gather(code, image, places, tile, rectify)
    return tile


def _write(
    code: Code, matrix: Buffer, tile: Buffer, places: Buffer, y: Buffer, gate: Buffer | None
) -> None:
    """The product is zero wherever the tile `gate` is not positive."""
    for feature, at, value in mix(code, matrix, tile):
        with code.when((offset := places[0, at].load()) > -1):
            kept = (gate[feature, at].load() > 0).choose(value, 0) if gate else value
            y[feature].moved(offset).store(kept)


def _forward(
    code: Code, x: Buffer, matrix: Buffer, y: Buffer, window: Window, rectify: bool
) -> None:
    (phase,) = phases.forward(window, y.shape[1:3])
    for tile, places in _tiles(code, phase, x, y, rectify):
        _write(code, matrix, tile, places, y, None)


def _backward(
    code: Code,
    x: Buffer,
    matrix: Buffer,
    g: Buffer,
    dx: Buffer,
    sums: Buffer | None,
    window: Window,
    rectify: bool,
) -> None:
    """Both gradients share g's patches. `matrix` and `sums` have each phase's columns in turn."""
    if sums:
        (sums := sums[code.task]).clear()
    for phase in phases.backward(window, x.shape[1:3]):
        columns = len(g) * math.prod(len(axis.taps) for axis in phase)
        for tile, places in _tiles(code, phase, g, x, False):
            pixels = _alongside(code, x, places, rectify) if columns and (sums or rectify) else None
            if sums and pixels:
                correlate(code, pixels, tile, sums)
            _write(code, matrix, tile, places, dx, pixels if rectify else None)
        matrix, sums = matrix.moved(columns), sums and sums.moved(columns)


def _to_kernel(
    code: Code, x: Buffer, g: Buffer, sums: Buffer, window: Window, rectify: bool
) -> None:
    (phase,) = phases.forward(window, g.shape[1:3])
    sums[code.task].clear()
    for tile, places in _tiles(code, phase, x, g, rectify):
        correlate(code, tile, _alongside(code, g, places, False), sums[code.task])


def _tasks(shape: Sequence[int]) -> int:
    return min(-(-math.prod(shape[1:]) // 1024), MOST_TASKS)


def convolve(x: Array, kernel: Array, settings: Settings) -> Array:
    shape = kernel.shape[3], *settings.window.sides(x.shape[1:3]), x.shape[3]
    matrix = kernel.reshape(-1, shape[0]).T
    return call(Kernel(_forward, (shape,), _tasks(shape), settings.width, settings[:2]), x, matrix)[
        0
    ]


def gradients(
    x: Array, kernel: Array, g: Array, settings: Settings, to_input: bool, to_kernel: bool
) -> tuple[Any, Any]:
    (size, _, channels, features), tasks = kernel.shape, _tasks(g.shape)
    if not to_input:  # x is then the images, whose patches are far smaller than g's
        shape = tasks, size * size * channels, features
        (sums,) = call(Kernel(_to_kernel, (shape,), tasks, settings.width, settings[:2]), x, g)
        return None, total(sums).reshape(kernel.shape)
    each = phases.backward(settings.window, x.shape[1:3])
    taps = [i * size + j for down, across in each for i, j in product(down.taps, across.taps)]
    matrix = kernel.reshape(-1, channels, features)[np.array(taps)]
    matrix = matrix.swapaxes(0, 1).reshape(channels, -1)
    shapes = x.shape, (tasks, *matrix.shape) if to_kernel else None
    dx, sums = call(Kernel(_backward, shapes, tasks, settings.width, settings[:2]), x, matrix, g)
    if not to_kernel:
        return dx, None
    found = total(sums).reshape(channels, -1, features).swapaxes(0, 1)
    return dx, found[np.argsort(taps)].reshape(kernel.shape)
