"""One filter a channel, run over padded bands of rows."""

from collections.abc import Iterator
from typing import Any

from jax import Array

from mfnas_jax.models.kernels.native import phases
from mfnas_jax.models.kernels.native.calls import MOST_TASKS, Kernel, call
from mfnas_jax.models.kernels.native.code import Buffer, Code, Value, Variable, totals
from mfnas_jax.models.kernels.native.phases import Axis, Phase, Settings, nth, place, within
from mfnas_jax.models.kernels.windows import Window

_ROWS, _COLUMNS = 16, 8  # that are written from one band, and from one set of registers


def _reach(axis: Axis, count: int) -> int:
    """How many pixels are read for `count` that are written."""
    return (count - 1) * axis.step + axis.offsets[-1] - axis.offsets[0] + 1


def _band(code: Code, plane: Buffer, phase: Phase, top: Value, rows: int, rectify: bool) -> Buffer:
    """What these rows read, with zeros past the border."""
    (down, across), (height, width, batch) = phase, plane.shape
    band = code.scratch(_reach(down, rows), _reach(across, len(across.written)), batch)
    for i in code.range(band.shape[0]):
        for j in code.range(band.shape[1]):
            y, x = top * down.step + i + down.offsets[0], j + across.offsets[0]
            with code.either(within(y, height) & within(x, width)) as (inside, outside):
                with inside:
                    for first, size in code.blocks(batch, 32):
                        value = plane[y, x, first].load(size)
                        band[i, j, first].store(value.relu() if rectify else value)
                with outside:
                    band[i, j].clear()
    return band


def _runs(
    code: Code, phase: Phase, rows: int, batch: int
) -> Iterator[tuple[Value, Value, int, Value]]:
    """The row, the first column and the length of each run of pixels, and its first image."""
    for row in code.range(rows):
        for left, length in code.blocks(len(phase[1].written), _COLUMNS):
            for vector in code.range(batch // code.width):
                yield row, left, length, vector * code.width


def _seen(
    band: Buffer, phase: Phase, row: Value, left: Value, length: int, first: Value, i: Value
) -> Iterator[tuple[int, int, Value]]:
    """For the window's row `i`: each pixel of a run, each tap, and what it reads. Each is loaded once."""
    down, across = phase
    start = band[row * down.step + i * down.offsets.step, left * across.step, first]
    readers: dict[int, list[tuple[int, int]]] = {}
    for n in range(length):
        for j in range(len(across.taps)):
            readers.setdefault(n * across.step + j * across.offsets.step, []).append((n, j))
    for column in sorted(readers):
        value = start.moved(column * band.strides[1]).load()
        for n, j in readers[column]:
            yield n, j, value


def _pixels(
    plane: Buffer, phase: Phase, row: Value, left: Value, length: int, first: Value
) -> list[Buffer]:
    down, across = phase
    start = plane[nth(down.written, row), nth(across.written, left), first]
    return [start.moved(n * across.written.step * plane.strides[1]) for n in range(length)]


def _filter(
    code: Code,
    band: Buffer,
    weights: Buffer,
    phase: Phase,
    top: Value,
    rows: int,
    y: Buffer,
    gate: Buffer | None,
) -> None:
    down, across = phase
    for row, *run in _runs(code, phase, rows, y.shape[2]):
        sums = [Variable(code.zeros()) for _ in range(run[1])]
        for i in code.range(len(down.taps) if across.taps else 0):
            own = [weights[nth(down.taps, i), tap].spread() for tap in across.taps]
            for n, j, value in _seen(band, phase, row, *run, i):
                sums[n].value += own[j] * value
        if gate is not None:
            for total, pixel in zip(sums, _pixels(gate, phase, top + row, *run), strict=True):
                total.value = (pixel.load() > 0).choose(total.value, 0)
        for total, pixel in zip(sums, _pixels(y, phase, top + row, *run), strict=True):
            pixel.store(total.value)


def _correlate(
    code: Code,
    band: Buffer,
    x: Buffer,
    phase: Phase,
    top: Value,
    rows: int,
    result: Buffer,
    rectify: bool,
) -> None:
    down, across = phase
    for i in code.range(len(down.taps)):
        # Several sums for each tap, so that an addition need not wait for the one before.
        sums = [
            [Variable(code.zeros()) for _ in range(max(10 // len(across.taps), 1))]
            for _ in across.taps
        ]
        for row, *run in _runs(code, phase, rows, x.shape[2]):
            pixels, given = _pixels(x, phase, top + row, *run), {}
            for n, j, value in _seen(band, phase, row, *run, i):
                if n not in given:
                    given[n] = pixels[n].load().relu() if rectify else pixels[n].load()
                sums[j][n % len(sums[j])].value += given[n] * value
        for tap, (total, *others) in zip(across.taps, sums, strict=True):
            result[nth(down.taps, i), tap].add(
                totals([sum((x.value for x in others), total.value)])
            )


def _forward(
    code: Code, x: Buffer, weights: Buffer, y: Buffer, window: Window, rectify: bool
) -> None:
    (phase,) = phases.forward(window, y.shape[1:3])
    for channel in code.share(len(x)):
        for top, rows in code.blocks(y.shape[1], _ROWS):
            band = _band(code, x[channel], phase, top, rows, rectify)
            _filter(code, band, weights[channel], phase, top, rows, y[channel], None)


def _backward(
    code: Code,
    x: Buffer,
    weights: Buffer,
    g: Buffer,
    dx: Buffer,
    sums: Buffer,
    window: Window,
    rectify: bool,
) -> None:
    for channel in code.share(len(x)):
        if sums:
            sums[channel].clear()
        for phase in phases.backward(window, x.shape[1:3]):
            if not phase[1].written:
                continue
            for top, rows in code.blocks(len(phase[0].written), _ROWS):
                band = None
                if all(axis.taps for axis in phase):
                    band = _band(code, g[channel], phase, top, rows, False)
                if band and sums:
                    _correlate(code, band, x[channel], phase, top, rows, sums[channel], rectify)
                gate = x[channel] if rectify and band is not None else None
                if dx:
                    _filter(code, band, weights[channel], phase, top, rows, dx[channel], gate)


def convolve(x: Array, kernel: Array, settings: Settings) -> Array:
    shape = len(x), *settings.window.sides(x.shape[1:3]), x.shape[3]
    tasks, weights = min(len(x), MOST_TASKS), kernel.transpose(2, 0, 1)
    return call(Kernel(_forward, (shape,), tasks, settings.width, settings[:2]), x, weights)[0]


def gradients(
    x: Array, kernel: Array, g: Array, settings: Settings, to_input: bool, to_kernel: bool
) -> tuple[Any, Any]:
    tasks, weights = min(len(x), MOST_TASKS), kernel.transpose(2, 0, 1)
    shapes = x.shape if to_input else None, weights.shape if to_kernel else None
    dx, sums = call(Kernel(_backward, shapes, tasks, settings.width, settings[:2]), x, weights, g)
    return dx, sums.transpose(1, 2, 0) if to_kernel else None
