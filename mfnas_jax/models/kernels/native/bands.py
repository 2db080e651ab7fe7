"""Depthwise convolution: one filter a channel, run over padded bands of rows."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from jax import Array

from mfnas_jax.models.kernels.native import geometry
from mfnas_jax.models.kernels.native.activations import Activation, activated, passed_back
from mfnas_jax.models.kernels.native.calls import call, count_tasks
from mfnas_jax.models.kernels.native.code import Buffer, Code, Value, Variable, totals
from mfnas_jax.models.kernels.native.geometry import Axis, Phase, nth, within
from mfnas_jax.models.kernels.windows import Window

_ROWS, _COLUMNS = 16, 8  # that are written from one band, and from one set of registers
_SUMS = 10  # under way at a time, so that an addition need not wait for the one before


class _Run(NamedTuple):
    """Pixels side by side, for one vector of images."""

    row: Value  # of the band
    left: Value
    length: int
    first: Value  # of the images


class _Band:
    """A copy of what `rows` rows of a phase read, with zeros past the border."""

    def __init__(
        self, plane: Buffer, phase: Phase, top: Value, rows: int, activation: Activation
    ) -> None:
        self._code = code = plane.code
        self._top, self._rows, (self._down, self._across) = top, rows, phase
        (down, across), (height, width, batch) = phase, plane.shape
        sides = _reach(down, rows), _reach(across, len(across.written))
        self._copy = code.scratch(*sides, batch)
        for i in code.range(sides[0]):
            for j in code.range(sides[1]):
                y, x = top * down.step + i + down.offsets.start, j + across.offsets.start
                with code.either(within(y, height) & within(x, width)) as (inside, outside):
                    with inside:
                        for first, size in code.blocks(batch, 4 * code.width):
                            value = activated(activation, plane[y, x, first].load(size))
                            self._copy[i, j, first].store(value)
                    with outside:
                        self._copy[i, j].clear()

    def _runs(self) -> Iterator[_Run]:
        code = self._code
        for row in code.range(self._rows):
            for left, length in code.blocks(len(self._across.written), _COLUMNS):
                for vector in code.range(self._copy.shape[2] // code.width):
                    yield _Run(row, left, length, vector * code.width)

    def _seen(self, run: _Run, i: Value) -> Iterator[tuple[int, int, Value]]:
        """In the window's row `i`: each pixel of a run, each tap, and what they read."""
        down, across, readers = self._down, self._across, defaultdict(list)
        row = run.row * down.step + i * down.offsets.step
        start = self._copy[row, run.left * across.step, run.first]
        for n in range(run.length):
            for j in range(len(across.taps)):
                readers[n * across.step + j * across.offsets.step].append((n, j))
        for column in sorted(readers):
            value = start.moved(column * self._copy.strides[1]).load()
            yield from ((n, j, value) for n, j in readers[column])

    def _pixels(self, plane: Buffer, run: _Run) -> list[Buffer]:
        rows, columns = self._down.written, self._across.written
        start = plane[nth(rows, self._top + run.row), nth(columns, run.left), run.first]
        return [start.moved(n * columns.step * plane.strides[1]) for n in range(run.length)]

    def filter(self, weights: Buffer, y: Buffer, x: Buffer, activation: Activation) -> None:
        """Write y, passed back through any activation of x."""
        for run in self._runs():
            sums = [Variable(self._code.zeros()) for _ in range(run.length)]
            for i in self._code.range(len(self._down.taps)):
                own = [weights[nth(self._down.taps, i), tap].spread() for tap in self._across.taps]
                for n, j, value in self._seen(run, i):
                    sums[n].value += own[j] * value
            for total, *pixel in zip(sums, self._pixels(y, run), self._pixels(x, run), strict=True):
                pixel[0].store(passed_back(activation, pixel[1], total.value))

    def correlate(self, x: Buffer, activation: Activation, result: Buffer) -> None:
        """Add each tap's products with x to `result`."""
        code, taps = self._code, self._across.taps
        for i in code.range(len(self._down.taps) if taps else 0):
            count = max(_SUMS // len(taps), 1)
            sums = [[Variable(code.zeros()) for _ in range(count)] for _ in taps]
            for run in self._runs():
                pixels, given = self._pixels(x, run), dict[int, Value]()
                for n, j, value in self._seen(run, i):
                    given[n] = given.get(n) or activated(activation, pixels[n].load())
                    sums[j][n % count].value += given[n] * value
            for tap, (first, *others) in zip(taps, sums, strict=True):
                total = sum((other.value for other in others), first.value)
                result[nth(self._down.taps, i), tap].add(totals([total]))


def _reach(axis: Axis, count: int) -> int:
    """How many pixels are read for `count` that are written."""
    return (count - 1) * axis.step + axis.offsets[-1] - axis.offsets[0] + 1 if axis.taps else 0


def _forward(
    code: Code, x: Buffer, weights: Buffer, y: Buffer, window: Window, activation: Activation
) -> None:
    for channel in code.share(len(x)):
        for top, rows in code.blocks(y.shape[1], _ROWS):
            band = _Band(x[channel], geometry.forward(window, y.shape), top, rows, activation)
            band.filter(weights[channel], y[channel], y[channel], None)


def _backward(
    code: Code,
    x: Buffer,
    weights: Buffer,
    g: Buffer,
    dx: Buffer | None,
    sums: Buffer | None,
    window: Window,
    activation: Activation,
) -> None:
    for channel in code.share(len(x)):
        if sums:
            sums[channel].clear()
        for phase in geometry.backward(window, x.shape):
            if not phase[1].written:
                continue
            for top, rows in code.blocks(len(phase[0].written), _ROWS):
                band = _Band(g[channel], phase, top, rows, None)
                if sums:
                    band.correlate(x[channel], activation, sums[channel])
                if dx:
                    band.filter(weights[channel], dx[channel], x[channel], activation)


def convolve(x: Array, kernel: Array, window: Window, activation: Activation) -> Array:
    shape, weights = geometry.output_shape(window, x.shape, len(x)), kernel.transpose(2, 0, 1)
    return call(_forward, [x, weights], [shape], (window, activation), count_tasks(len(x)))[0]


def gradients(
    x: Array, kernel: Array, g: Array, window: Window, activation: Activation, wanted: list[bool]
) -> tuple[Any, Any]:
    weights = kernel.transpose(2, 0, 1)
    shapes = [x.shape if wanted[0] else None, weights.shape if wanted[1] else None]
    dx, sums = call(_backward, [x, weights, g], shapes, (window, activation), count_tasks(len(x)))
    return dx, sums.transpose(1, 2, 0) if wanted[1] else None
