"""Any convolution, as a matrix times the image's patches. They are gathered a tile at a time."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from jax import Array

from mfnas_jax.models.kernels.native import geometry
from mfnas_jax.models.kernels.native.activations import Activation, activated, passed_back
from mfnas_jax.models.kernels.native.calls import call, count_tasks, total
from mfnas_jax.models.kernels.native.code import INT, Buffer, Code, Shape
from mfnas_jax.models.kernels.native.geometry import Phase, nth, place
from mfnas_jax.models.kernels.native.products import correlate, mix
from mfnas_jax.models.kernels.windows import Window

_TILE, _RUN = 2**15, 128  # floats in a tile, and at least in one of its rows
_TASK_RUN, _TASK_MACS = 256, 2**20  # the least floats of a channel, and work, that pay for a thread


def _tiles(phase: Phase, source: Buffer, target: Buffer) -> Iterator[tuple[Buffer, Buffer]]:
    """For each tile of this task, the places that it reads in `source` and writes in `target`.

    Both are [taps, vectors], with one tap for `target`.
    """
    code, (down, across) = source.code, phase
    taps, a_pixel = len(down.taps) * len(across.taps), source.shape[3] // code.width
    if not (vectors := len(down.written) * len(across.written) * a_pixel):
        return
    run = max(_TILE // (taps * len(source) + len(target)), _RUN)
    length = 4 * math.ceil(vectors / math.ceil(vectors * code.width / run) / 4)
    read, written = (code.scratch(rows, length, element=INT) for rows in (taps, 1))
    for number in code.share(math.ceil(vectors / length)):
        for at in code.range(length):
            vector = number * length + at
            pixel, first = vector // a_pixel, vector % a_pixel * code.width
            row, column = pixel // len(across.written), pixel % len(across.written)
            y, x = nth(down.written, row), nth(across.written, column)
            written[0, at].store(place(target, y, x, first))
            for i in code.range(len(down.taps)):
                for j in code.range(len(across.taps)):
                    y = row * down.step + nth(down.offsets, i)
                    x = column * across.step + nth(across.offsets, j)
                    read[i * len(across.taps) + j, at].store(place(source, y, x, first))
        yield read, written


def _gather(image: Buffer, places: Buffer, activation: Activation = None) -> Buffer:
    """A tile with a row for each tap and channel."""
    code, (taps, vectors) = image.code, places.shape
    tile = code.scratch(taps * len(image), vectors, code.width)
    for channel in code.range(len(image)):
        for tap in code.range(taps):
            for at in code.range(vectors):
                offset, target = places[tap, at].load(), tile[tap * len(image) + channel, at]
                with code.either(offset < 0) as (outside, inside):
                    with outside:
                        target.store(code.zeros())
                    with inside:
                        image[channel + 1].moved(offset).prefetch()
                        target.store(activated(activation, image[channel].moved(offset).load()))
    return tile


def _activate(tile: Buffer, activation: Activation) -> Buffer:
    if activation is None:
        return tile
    copy = tile.code.scratch(*tile.shape)
    for row in tile.code.range(len(tile)):
        for at in tile.code.range(tile.shape[1]):
            copy[row, at].store(activated(activation, tile[row, at].load()))
    return copy


def _forward(
    code: Code, x: Buffer, matrix: Buffer, y: Buffer, window: Window, activation: Activation
) -> None:
    for read, written in _tiles(geometry.forward(window, y.shape), x, y):
        for feature, at, value in mix(matrix, _gather(x, read, activation)):
            with code.when((offset := written[0, at].load()) > -1):
                y[feature].moved(offset).store(value)


def _backward(
    code: Code,
    x: Buffer,
    matrix: Buffer,
    g: Buffer,
    dx: Buffer,
    sums: Buffer | None,
    window: Window,
    activation: Activation,
) -> None:
    """Both gradients share g's patches. `matrix` and `sums` have each phase's columns in turn."""
    if sums:
        sums[code.task].clear()
    start = 0
    for phase in geometry.backward(window, x.shape):
        for read, written in _tiles(phase, g, x):
            patches, pixels = _gather(g, read), _gather(x, written)
            if sums:
                correlate(_activate(pixels, activation), patches, sums[code.task].moved(start))
            for channel, at, value in mix(matrix.moved(start), patches):
                with code.when((offset := written[0, at].load()) > -1):
                    passed = passed_back(activation, pixels[channel, at], value)
                    dx[channel].moved(offset).store(passed)
        start += len(g) * math.prod(len(axis.taps) for axis in phase)


def _to_kernel(
    code: Code, x: Buffer, g: Buffer, sums: Buffer, window: Window, activation: Activation
) -> None:
    sums[code.task].clear()
    for read, written in _tiles(geometry.forward(window, g.shape), x, g):
        correlate(_gather(x, read, activation), _gather(g, written), sums[code.task])


def _tasks(output: Shape, kernel: Array) -> int:
    run = math.prod(output[1:])
    return count_tasks(min(run // _TASK_RUN, run * kernel.size // _TASK_MACS))


def convolve(x: Array, kernel: Array, window: Window, activation: Activation) -> Array:
    shape = geometry.output_shape(window, x.shape, kernel.shape[3])
    matrix, tasks = kernel.reshape(-1, shape[0]).T, _tasks(shape, kernel)
    return call(_forward, [x, matrix], [shape], (window, activation), tasks)[0]


def gradients(
    x: Array, kernel: Array, g: Array, window: Window, activation: Activation, wanted: list[bool]
) -> tuple[Any, Any]:
    (size, _, channels, features), settings = kernel.shape, (window, activation)
    tasks = _tasks(g.shape, kernel)
    if not wanted[0]:  # x is then the images, whose patches are far smaller than g's
        shape = tasks, size * size * channels, features
        (sums,) = call(_to_kernel, [x, g], [shape], settings, tasks)
        return None, total(sums).reshape(kernel.shape)
    phases = geometry.backward(window, x.shape)
    taps = [i * size + j for down, across in phases for i, j in product(down.taps, across.taps)]
    matrix = kernel.reshape(-1, channels, features)[np.array(taps)]
    matrix = matrix.swapaxes(0, 1).reshape(channels, -1)
    shapes = [x.shape, (tasks, *matrix.shape) if wanted[1] else None]
    dx, sums = call(_backward, [x, matrix, g], shapes, settings, tasks)
    if not wanted[1]:
        return dx, None
    by_tap = total(sums).reshape(channels, -1, features).swapaxes(0, 1)
    return dx, by_tap[np.argsort(taps)].reshape(kernel.shape)
