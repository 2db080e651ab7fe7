"""Any convolution, as a matrix times the image's patches. They are gathered a tile at a time."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax.models.kernels.native import phases
from mfnas_jax.models.kernels.native.calls import MOST_TASKS, Kernel, call
from mfnas_jax.models.kernels.native.code import INT, Buffer, Code, Value
from mfnas_jax.models.kernels.native.phases import Phase, nth, place
from mfnas_jax.models.kernels.native.products import correlate, mix
from mfnas_jax.models.kernels.windows import Window

import os
_TILE = int(os.environ.get("TILE", 2**15))  # floats
_RUN = 128  # floats of a row, at least


def _tiles(
    code: Code, phase: Phase, source: Buffer, target: Buffer, rectify: bool, rows: int
) -> Iterator[tuple[Buffer, Buffer]]:
    """This task's tiles of patches, each with the places in `target` that its columns stand for."""
    (down, across), (channels, *_, batch) = phase, source.shape
    taps, a_pixel = len(down.taps) * len(across.taps), batch // code.width
    vectors = len(down.written) * len(across.written) * a_pixel
    count = -(-vectors * code.width // max(_TILE // max(taps * channels + rows, 16), _RUN))
    length = -(-vectors // count // 4) * 4
    tile = code.scratch(taps * channels, length, code.width)
    read, written = code.scratch(taps, length, element=INT), code.scratch(length, element=INT)
    for number in code.share(-(-vectors // length)):
        for at in code.range(length):
            vector = number * length + at
            pixel, first = vector // a_pixel, vector % a_pixel * code.width
            row, column = pixel // len(across.written), pixel % len(across.written)
            written[at].store(place(target, nth(down.written, row), nth(across.written, column), first))
            for i in code.range(len(down.taps)):
                for j in code.range(len(across.taps)):
                    y = row * down.step + nth(down.offsets, i)
                    x = column * across.step + nth(across.offsets, j)
                    read[i * len(across.taps) + j, at].store(place(source, y, x, first))
        for channel in code.range(channels):
            for tap in code.range(taps):
                _gather(code, source[channel], read[tap], tile[tap * channels + channel], rectify)
        yield tile, written


def _gather(code: Code, plane: Buffer, places: Buffer, row: Buffer, rectify: bool) -> None:
    for at in code.range(len(places)):
        offset = places[at].load()
        with code.builder.if_else((offset < 0).raw) as (outside, inside):
            with outside:
                row[at].store(code.zeros())
            with inside:
                value = plane.moved(offset).load()
                row[at].store(value.relu() if rectify else value)


def _forward(
    code: Code, x: Buffer, matrix: Buffer, y: Buffer, window: Window, rectify: bool
) -> None:
    (phase,) = phases.forward(window, y.shape[1:3])
    for tile, places in _tiles(code, phase, x, y, rectify, 0):
        for feature, at, value in mix(code, matrix, tile):
            with code.when((offset := places[at].load()) > -1):
                y[feature].moved(offset).store(value)


def _to_input(
    code: Code, x: Buffer, matrix: Buffer, g: Buffer, dx: Buffer, window: Window, rectify: bool
) -> None:
    for phase in phases.backward(window, x.shape[1:3]):
        for tile, places in _tiles(code, phase, g, dx, False, 0):
            for channel, at, value in mix(code, matrix, tile):
                with code.when((offset := places[at].load()) > -1):
                    if rectify:
                        value = (x[channel].moved(offset).load() > 0).choose(value, 0)
                    dx[channel].moved(offset).store(value)
        matrix = matrix.moved(len(g) * math.prod(len(axis.taps) for axis in phase))


def _to_kernel(
    code: Code, x: Buffer, g: Buffer, sums: Buffer, window: Window, rectify: bool
) -> None:
    (phase,) = phases.forward(window, g.shape[1:3])
    sums[code.task].clear()
    for tile, places in _tiles(code, phase, x, g, rectify, len(g)):
        other = code.scratch(len(g), *tile.shape[1:])
        for feature in code.range(len(g)):
            _gather(code, g[feature], places, other[feature], False)
        correlate(code, tile, other, sums[code.task])


def _tasks(shape: Sequence[int]) -> int:
    return min(-(-math.prod(shape[1:]) // 1024), MOST_TASKS)


def convolve(x: Array, kernel: Array, window: Window, rectify: bool, width: int) -> Array:
    """`kernel` is [size, size, channels, features]."""
    shape = kernel.shape[3], *window.sides(x.shape[1:3]), x.shape[3]
    matrix = kernel.reshape(-1, shape[0]).T
    return call(Kernel(_forward, (window, rectify), (shape,), width, _tasks(shape)), x, matrix)[0]


def gradients(
    x: Array, kernel: Array, g: Array, window: Window, rectify: bool, width: int
) -> tuple[Array, Array]:
    """For x and for the kernel."""
    each, settings, tasks = phases.backward(window, x.shape[1:3]), (window, rectify), _tasks(g.shape)
    taps = [kernel[tap] for down, across in each for tap in product(down.taps, across.taps)]
    (dx,) = call(Kernel(_to_input, settings, (x.shape,), width, tasks), x, jnp.hstack(taps), g)
    shape = tasks, kernel.size // len(g), len(g)
    (sums,) = call(Kernel(_to_kernel, settings, (shape,), width, tasks), x, g)
    return dx, sums.sum(axis=0).reshape(kernel.shape)
