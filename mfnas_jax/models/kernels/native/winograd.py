"""3 x 3 convolution by Winograd's F(4 x 4, 3 x 3), with stride 1 and padding 1.

A square of 4 x 4 outputs takes 36 multiplications a channel pair instead of 144 (Lavin and Gray,
2016). The three transforms come from evaluating polynomials at five points and at infinity.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from jax import Array

from mfnas_jax.models.kernels.native.calls import MOST_TASKS, Kernel, call, total
from mfnas_jax.models.kernels.native.code import INT, Buffer, Code, Index, Value
from mfnas_jax.models.kernels.native.phases import Settings, place
from mfnas_jax.models.kernels.native.products import correlate, mix
from mfnas_jax.models.kernels.windows import Window

_SIDE, _SPAN, _POINTS = 4, 6, 36
_RUN, _LONG_RUN = 64, 128  # floats in a row of a tile; a correlation ends each row with a slow sum


def _evaluation(coefficients: int) -> np.ndarray:
    finite = np.vander([0, 1, -1, 0.5, -2], coefficients, increasing=True)
    return np.vstack([finite, np.eye(coefficients)[-1]])


_OUTPUT = _evaluation(_SIDE)  # A, [6, 4]
_INPUT = np.linalg.inv(_evaluation(_SPAN)).T  # B^T, [6, 6]
# Each row of B^T gives a factor to G, which leaves it with multiples of a half.
_FACTORS = np.array([[row[np.abs(row) > 1e-9][-1]] for row in _INPUT])
_INPUT = (_INPUT / _FACTORS).round(1)
_KERNEL = np.kron(*[_FACTORS * _evaluation(3)] * 2).astype(np.float32)  # G on both axes, [36, 9]


def _times(matrix: np.ndarray, parts: Sequence[Value]) -> list[Value]:
    """Terms with the factor 1 come first, so that each of the others is one instruction."""
    rows = (
        sorted(zip(row, parts, strict=True), key=lambda t: t[0] != 1) for row in matrix.tolist()
    )
    return [reduce(add, (x if by == 1 else x * by for by, x in row if by)) for row in rows]


def _transform(
    code: Code, matrix: np.ndarray, read: Callable[[Value, int], Value]
) -> Iterator[tuple[int, Value, Value]]:
    """`matrix @ square @ matrix.T`, as each of its rows, columns and values in turn."""
    (new, old) = matrix.shape
    half = code.scratch(new, old, code.width)
    for i in code.range(old):
        for j, value in enumerate(_times(matrix, [read(i, j) for j in range(old)])):
            half[j, i].store(value)
    for j in code.range(new):
        for i, value in enumerate(_times(matrix, [half[j, i].load() for i in range(old)])):
            yield i, j, value


def _squares(shape: Sequence[int]) -> tuple[int, int]:
    return -(-shape[1] // _SIDE), -(-shape[2] // _SIDE)


def _tiles(code: Code, image: Buffer, run: int) -> Iterator[Buffer]:
    """For each tile of this task, the places of its squares with their borders: [6, 6, vectors]."""
    (down, across), a_pixel = _squares(image.shape), image.shape[3] // code.width
    vectors = down * across * a_pixel
    count = -(-vectors * code.width // run)
    places = code.scratch(length := -(-vectors // count), _SPAN, _SPAN, element=INT)
    for number in code.share(count):
        for at in code.range(length):
            vector = number * length + at
            square, first = vector // a_pixel, vector % a_pixel * code.width
            top, left = square // across * _SIDE - 1, square % across * _SIDE - 1
            for i in code.range(_SPAN):
                for j in code.range(_SPAN):
                    places[at, i, j].store(place(image, top + i, left + j, first))
        yield places


def _point(tile: Buffer, row: Index, column: Index) -> Buffer:
    return tile.moved(row * (_SPAN * tile.strides[0]) + column * tile.strides[0])


def _read(
    code: Code, image: Buffer, places: Buffer, matrix: np.ndarray, tile: Buffer, rectify: bool
) -> None:
    """Fill a tile [36, channels, vectors, width]. Only the wider `_INPUT` reads the border."""
    (zeros := code.scratch(code.width)).store(code.zeros())
    skipped = (_SPAN - matrix.shape[1]) // 2

    def pixel(channel: Value, at: Value, i: Value, j: int) -> Value:
        offset = places[at, skipped, skipped].moved(i * _SPAN + j).load()
        image[channel + 1].moved(offset).prefetch()
        value = image[channel].moved(offset).unless(offset < 0, zeros).load()
        return value.relu() if rectify else value

    for channel in code.range(len(image)):
        for at in code.range(len(places)):
            column = tile.moved(channel * tile.strides[1] + at * tile.strides[2])
            for i, j, value in _transform(code, matrix, partial(pixel, channel, at)):
                _point(column, i, j).store(value)


def _write(code: Code, tile: Buffer, places: Buffer, y: Buffer, gate: Buffer | None) -> None:
    """Turn a tile of products into pixels. They are zero wherever `gate` is not positive."""
    for feature in code.range(len(y)):
        for at in code.range(len(places)):
            column = tile.moved(feature * tile.strides[1] + at * tile.strides[2])
            product = lambda i, j, column=column: _point(column, i, j).load()  # noqa: E731
            for i, j, value in _transform(code, _OUTPUT.T, product):
                with code.when((offset := places[at, i + 1, j + 1].load()) > -1):
                    y[feature + 1].moved(offset).prefetch()
                    if gate is not None:
                        gate[feature + 1].moved(offset).prefetch()
                        value = (gate[feature].moved(offset).load() > 0).choose(value, 0)
                    y[feature].moved(offset).store(value)


def _multiply(code: Code, matrix: Buffer, spectra: Buffer, products: Buffer) -> None:
    for row, at, value in mix(code, matrix, spectra):
        products[row, at].store(value)


def _forward(code: Code, x: Buffer, weights: Buffer, y: Buffer, rectify: bool) -> None:
    for places in _tiles(code, x, _RUN):
        # Each point's products replace the spectra of the point before, which halves the tile.
        tile = code.scratch(_POINTS + 1, max(len(x), len(y)), len(places), code.width)
        _read(code, x, places, _INPUT, spectra := tile.moved(tile.strides[0]), rectify)
        for point in code.range(_POINTS):
            _multiply(code, weights[point].turned(), spectra[point].head(len(x)), tile[point])
        _write(code, tile, places, y, None)


def _backward(
    code: Code,
    x: Buffer,
    weights: Buffer,
    g: Buffer,
    dx: Buffer | None,
    sums: Buffer | None,
    rectify: bool,
) -> None:
    """The input's gradient convolves g with the turned kernel. Both gradients share g's spectra."""
    if sums:
        sums[code.task].clear()
    for places in _tiles(code, x, _LONG_RUN):
        of_x, of_g = (code.scratch(_POINTS, len(v), len(places), code.width) for v in (x, g))
        _read(code, g, places, _INPUT, of_g, False)
        if sums:
            _read(code, x, places, _OUTPUT, of_x, rectify)
        for point in code.range(_POINTS):
            if sums:
                correlate(code, of_x[point], of_g[point], sums[code.task, point])
            if dx:
                _multiply(code, weights[point], of_g[point], of_x[point])
        if dx:
            _write(code, of_x, places, dx, x if rectify else None)


def _weights(kernel: Array, transform: np.ndarray) -> Array:
    return (transform @ kernel.reshape(9, -1)).reshape(_POINTS, *kernel.shape[2:])


def _tasks(shape: Sequence[int]) -> int:
    return min(-(-math.prod(_squares(shape)) * shape[3] // 128), MOST_TASKS)


def convolve(x: Array, kernel: Array, settings: Settings) -> Array:
    shape, weights = (kernel.shape[3], *x.shape[1:]), _weights(kernel, _KERNEL)
    return call(
        Kernel(_forward, (shape,), _tasks(shape), settings.width, (settings.rectify,)), x, weights
    )[0]


def gradients(
    x: Array, kernel: Array, g: Array, settings: Settings, to_input: bool, to_kernel: bool
) -> tuple[Any, Any]:
    weights, tasks = _weights(kernel, turning := _KERNEL[:, ::-1]), _tasks(x.shape)
    shapes = x.shape if to_input else None, (tasks, *weights.shape) if to_kernel else None
    dx, sums = call(
        Kernel(_backward, shapes, tasks, settings.width, (settings.rectify,)), x, weights, g
    )
    if not to_kernel:
        return dx, None
    return dx, (turning.T @ total(sums).reshape(_POINTS, -1)).reshape(kernel.shape)
