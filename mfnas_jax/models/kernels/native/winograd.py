"""3 x 3 convolution by Winograd's F(4 x 4, 3 x 3), with stride 1 and padding 1.

A square of 4 x 4 outputs takes 36 multiplications a channel pair instead of 144 (Lavin and Gray,
2016). The three transforms come from evaluating polynomials at five points and at infinity. A tile
is [36 points, channels, vectors, the vector's width].
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from jax import Array

from mfnas_jax.models.kernels.native.activations import Activation, activated, passed_back
from mfnas_jax.models.kernels.native.calls import call, count_tasks, total
from mfnas_jax.models.kernels.native.code import INT, Buffer, Code, Index, Value
from mfnas_jax.models.kernels.native.geometry import place
from mfnas_jax.models.kernels.native.products import correlate, mix
from mfnas_jax.models.kernels.windows import Window

_SIDE, _SPAN, _POINTS = 4, 6, 36
_RUN, _LONG_RUN = 64, 128  # floats in a row of a tile; a correlation ends each row with a slow sum


def _evaluation(coefficients: int) -> np.ndarray:
    finite = np.vander([0, 1, -1, 0.5, -2], coefficients, increasing=True)
    return np.vstack([finite, np.eye(coefficients)[-1]])


_OUTPUT = _evaluation(_SIDE)  # A, [6, 4]
_INVERSE = np.linalg.inv(_evaluation(_SPAN)).T
# Each row gives a factor to G, which leaves it with multiples of a half.
_FACTORS = np.array([row[np.abs(row) > 1e-9][-1:] for row in _INVERSE])
_INPUT = (_INVERSE / _FACTORS).round(1)  # B^T, [6, 6]
_KERNEL = np.kron(*[_FACTORS * _evaluation(3)] * 2).astype(np.float32)  # G on both axes, [36, 9]


def _weighted(factors: list[float], parts: Sequence[Value]) -> Value:
    """A term with the factor 1 comes first, so that each of the others is one instruction."""
    terms = sorted(zip(factors, parts, strict=True), key=lambda term: term[0] != 1)
    return reduce(add, (x if factor == 1 else x * factor for factor, x in terms if factor))


def _transform(
    code: Code, matrix: np.ndarray, read: Callable[[Value, int], Value]
) -> Iterator[tuple[int, Value, Value]]:
    """`matrix @ square @ matrix.T`, as each of its rows, columns and values in turn."""
    (new, old), half = matrix.shape, code.scratch(*matrix.shape, code.width)
    for i in code.range(old):
        row = [read(i, j) for j in range(old)]
        for j, factors in enumerate(matrix.tolist()):
            half[j, i].store(_weighted(factors, row))
    for at in code.range(new):
        column = [half[at, k].load() for k in range(old)]
        for k, factors in enumerate(matrix.tolist()):
            yield k, at, _weighted(factors, column)


def _squares(shape: Sequence[int]) -> tuple[int, int]:
    return math.ceil(shape[1] / _SIDE), math.ceil(shape[2] / _SIDE)


def _tiles(image: Buffer, run: int) -> Iterator[Buffer]:
    """For each tile of this task, the places of its squares with their borders: [vectors, 6, 6]."""
    code, (down, across) = image.code, _squares(image.shape)
    a_pixel = image.shape[3] // code.width
    count = math.ceil(down * across * image.shape[3] / run)
    places = code.scratch(math.ceil(down * across * a_pixel / count), _SPAN, _SPAN, element=INT)
    for number in code.share(count):
        for at in code.range(len(places)):
            vector = number * len(places) + at
            square, first = vector // a_pixel, vector % a_pixel * code.width
            top, left = square // across * _SIDE - 1, square % across * _SIDE - 1
            for i in code.range(_SPAN):
                for j in code.range(_SPAN):
                    places[at, i, j].store(place(image, top + i, left + j, first))
        yield places


def _point(tile: Buffer, channel: Value, at: Value, row: Index, column: Index) -> Buffer:
    return tile[0, channel, at].moved(row * (_SPAN * tile.strides[0]) + column * tile.strides[0])


def _read(
    image: Buffer, places: Buffer, matrix: np.ndarray, tile: Buffer, activation: Activation
) -> None:
    """Fill a tile with the squares' transforms. Only the wider `_INPUT` reads the border."""
    code, skipped = image.code, (_SPAN - matrix.shape[1]) // 2
    (zeros := code.scratch(code.width)).clear()

    def pixel(channel: Value, at: Value, i: Value, j: int) -> Value:
        offset = places[at, i + skipped, j + skipped].load()
        image[channel + 1].moved(offset).prefetch()
        return activated(activation, image[channel].moved(offset).unless(offset < 0, zeros).load())

    for channel in code.range(len(image)):
        for at in code.range(len(places)):
            for i, j, value in _transform(code, matrix, partial(pixel, channel, at)):
                _point(tile, channel, at, i, j).store(value)


def _write(tile: Buffer, places: Buffer, y: Buffer, x: Buffer, activation: Activation) -> None:
    """Turn a tile of products into y's pixels, passed back through any activation of x."""

    def product(feature: Value, at: Value, i: Value, j: int) -> Value:
        return _point(tile, feature, at, i, j).load()

    for feature in y.code.range(len(y)):
        for at in y.code.range(len(places)):
            for i, j, value in _transform(y.code, _OUTPUT.T, partial(product, feature, at)):
                with y.code.when((offset := places[at, i + 1, j + 1].load()) > -1):
                    for image in (x, y) if activation else (y,):
                        image[feature + 1].moved(offset).prefetch()
                    passed = passed_back(activation, x[feature].moved(offset), value)
                    y[feature].moved(offset).store(passed)


def _multiply(matrix: Buffer, spectra: Buffer, products: Buffer) -> None:
    for row, at, value in mix(matrix, spectra):
        products[row, at].store(value)


def _forward(code: Code, x: Buffer, weights: Buffer, y: Buffer, activation: Activation) -> None:
    for places in _tiles(x, _RUN):
        # Each point's products replace the spectra of the point before, which halves the tile.
        tile = code.scratch(_POINTS + 1, max(len(x), len(y)), len(places), code.width)
        _read(x, places, _INPUT, spectra := tile.moved(tile.strides[0]), activation)
        for point in code.range(_POINTS):
            _multiply(weights[point].turned(), spectra[point].head(len(x)), tile[point])
        _write(tile, places, y, y, None)


def _backward(
    code: Code,
    x: Buffer,
    weights: Buffer,
    g: Buffer,
    dx: Buffer | None,
    sums: Buffer | None,
    activation: Activation,
) -> None:
    """The input's gradient convolves g with the turned kernel. Both gradients share g's spectra."""
    if sums:
        sums[code.task].clear()
    for places in _tiles(x, _LONG_RUN):
        of_x, of_g = (code.scratch(_POINTS, len(v), len(places), code.width) for v in (x, g))
        _read(g, places, _INPUT, of_g, None)
        if sums:
            _read(x, places, _OUTPUT, of_x, activation)
        for point in code.range(_POINTS):
            if sums:
                correlate(of_x[point], of_g[point], sums[code.task, point])
            if dx:
                _multiply(weights[point], of_g[point], of_x[point])
        if dx:
            _write(of_x, places, dx, x, activation)


def _weights(kernel: Array, transform: np.ndarray) -> Array:
    return (transform @ kernel.reshape(9, -1)).reshape(_POINTS, *kernel.shape[2:])


def _tasks(x: Array) -> int:
    return count_tasks(math.prod(_squares(x.shape)) * x.shape[3] // _LONG_RUN)


def convolve(x: Array, kernel: Array, window: Window, activation: Activation) -> Array:
    shape = kernel.shape[3], *x.shape[1:]
    return call(_forward, [x, _weights(kernel, _KERNEL)], [shape], (activation,), _tasks(x))[0]


def gradients(
    x: Array, kernel: Array, g: Array, window: Window, activation: Activation, wanted: list[bool]
) -> tuple[Any, Any]:
    weights, tasks = _weights(kernel, turning := _KERNEL[:, ::-1]), _tasks(x)
    shapes = [x.shape if wanted[0] else None, (tasks, *weights.shape) if wanted[1] else None]
    dx, sums = call(_backward, [x, weights, g], shapes, (activation,), tasks)
    if not wanted[1]:
        return dx, None
    return dx, (turning.T @ total(sums).reshape(_POINTS, -1)).reshape(kernel.shape)
