"""3 x 3 convolution by Winograd's F(4 x 4, 3 x 3), with stride 1 and padding 1.

A square of 4 x 4 outputs takes 36 multiplications a channel pair instead of 144 (Lavin and Gray,
2016). The three transforms come from evaluating polynomials at five points and at infinity.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import add

import numpy as np
from jax import Array

from mfnas_jax.models.kernels.native.calls import MOST_TASKS, Kernel, call
from mfnas_jax.models.kernels.native.code import INT, Buffer, Code, Value
from mfnas_jax.models.kernels.native.phases import place
from mfnas_jax.models.kernels.native.products import correlate, mix
from mfnas_jax.models.kernels.windows import Window

_SIDE, _SPAN = 4, 6
_POINTS = np.array([0, 1, -1, 0.5, -2])
import os
_RUN = int(os.environ.get("RUN", 64))  # floats in a row of a tile


def _evaluation(coefficients: int) -> np.ndarray:
    finite = np.vander(_POINTS, coefficients, increasing=True)
    return np.vstack([finite, np.eye(coefficients)[-1]])


_OUTPUT = _evaluation(_SIDE)  # A, [6, 4]
_KERNEL = np.kron(_evaluation(3), _evaluation(3)).astype(np.float32)  # G on both axes, [36, 9]
_SCALES = np.array([1, 3, 3, 15 / 16, 30, 1])
_INPUT = np.linalg.inv(_evaluation(_SPAN)).T  # B^T, [6, 6]
_SCALES = np.array([row[np.abs(row) > 1e-9][-1] for row in _INPUT])
_INPUT = (_INPUT / _SCALES[:, None]).round(9)
_KERNEL = (_KERNEL * np.kron(_SCALES, _SCALES)[:, None]).astype(np.float32)


def _times(matrix: np.ndarray, parts: Sequence[Value]) -> list[Value]:
    """Terms with the factor 1 come first, so that each of the others is one instruction."""
    rows = (sorted(zip(row, parts, strict=True), key=lambda t: t[0] != 1) for row in matrix.tolist())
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


def _tiles(code: Code, image: Buffer) -> Iterator[Buffer]:
    """For each tile of this task, the places of its squares with their borders: [6, 6, vectors]."""
    (down, across), a_pixel = _squares(image.shape), image.shape[3] // code.width
    vectors = down * across * a_pixel
    count = -(-vectors * code.width // _RUN)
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


def _spectra(code: Code, image: Buffer, places: Buffer, matrix: np.ndarray, rectify: bool) -> Buffer:
    """[36, channels, vectors, width]. Only the wider `_INPUT` reads the border."""
    spectra = code.scratch(_SPAN * _SPAN, len(image), len(places), code.width)
    (zeros := code.scratch(code.width)).store(code.zeros())
    skipped = (_SPAN - matrix.shape[1]) // 2
    for channel in code.range(len(image)):
        for at in code.range(len(places)):
            plane, own, column = image[channel], places[at], spectra[0, channel, at]

            def read(i: Value, j: int) -> Value:
                offset = own[i + skipped, j + skipped].load()
                value = plane.moved(offset).unless(offset < 0, zeros).load()
                return value.relu() if rectify else value

            for i, j, value in _transform(code, matrix, read):
                column.moved(j * spectra.strides[0]).moved(i * _SPAN * spectra.strides[0]).store(value)
    return spectra


def _write(
    code: Code, spectra: Buffer, weights: Buffer, places: Buffer, y: Buffer, gate: Buffer | None
) -> None:
    """The convolution of a tile. It is zero wherever `gate` is not positive."""
    products = code.scratch(_SPAN * _SPAN, len(y), len(places), code.width)
    for point in code.range(_SPAN * _SPAN):
        for feature, at, value in mix(code, weights[point], spectra[point]):
            products[point, feature, at].store(value)
    for feature in code.range(len(y)):
        for at in code.range(len(places)):
            column = products[0, feature, at]

            def read(i: Value, j: int) -> Value:
                return column.moved(i * (_SPAN * products.strides[0])).moved(j * products.strides[0]).load()

            for i, j, value in _transform(code, _OUTPUT.T, read):
                with code.when((offset := places[at, i + 1, j + 1].load()) > -1):
                    if gate is not None:
                        value = (gate[feature].moved(offset).load() > 0).choose(value, 0)
                    y[feature].moved(offset).store(value)


def _forward(code: Code, x: Buffer, weights: Buffer, y: Buffer, rectify: bool) -> None:
    for places in _tiles(code, x):
        _write(code, _spectra(code, x, places, _INPUT, rectify), weights, places, y, None)


def _backward(
    code: Code, x: Buffer, weights: Buffer, g: Buffer, dx: Buffer, sums: Buffer, rectify: bool
) -> None:
    """The input's gradient convolves g with the turned kernel. Both gradients share g's spectra."""
    sums[code.task].clear()
    for places in _tiles(code, x):
        of_g = _spectra(code, g, places, _INPUT, False)
        of_x = _spectra(code, x, places, _OUTPUT, rectify)
        for point in code.range(_SPAN * _SPAN):
            correlate(code, of_x[point], of_g[point], sums[code.task, point])
        _write(code, of_g, weights, places, dx, x if rectify else None)


def _weights(kernel: Array) -> Array:
    """[36, features, channels]."""
    return (_KERNEL @ kernel.swapaxes(2, 3).reshape(9, -1)).reshape(-1, *kernel.shape[:1:-1])


def _tasks(shape: Sequence[int]) -> int:
    return min(-(-math.prod(_squares(shape)) * shape[3] // 128), MOST_TASKS)


def convolve(x: Array, kernel: Array, window: Window, rectify: bool, width: int) -> Array:
    shape = kernel.shape[3], *x.shape[1:]
    return call(Kernel(_forward, (rectify,), (shape,), width, _tasks(shape)), x, _weights(kernel))[0]


def gradients(
    x: Array, kernel: Array, g: Array, window: Window, rectify: bool, width: int
) -> tuple[Array, Array]:
    weights, tasks = _weights(kernel[::-1, ::-1].swapaxes(2, 3)), _tasks(x.shape)
    shapes = x.shape, (tasks, *weights.shape)
    dx, sums = call(Kernel(_backward, (rectify,), shapes, width, tasks), x, weights, g)
    turned = _KERNEL.T @ sums.sum(axis=0).reshape(_SPAN * _SPAN, -1)
    return dx, turned[::-1].reshape(kernel.shape)
