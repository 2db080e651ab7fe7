"""Which pixels of the image that is read meet each pixel of the image that is written."""

from itertools import product
from typing import NamedTuple

from mfnas_jax.models.kernels.native.code import Buffer, Shape, Value
from mfnas_jax.models.kernels.windows import Window


class Axis(NamedTuple):
    """The pixel `written[n]` is made of the pixels `n * step + offset`, one for each tap."""

    written: range
    step: int
    taps: range  # positions in the window
    offsets: range


type Phase = tuple[Axis, Axis]


def output_shape(window: Window, shape: Shape, features: int) -> Shape:
    size, stride, before, dilation = window[:4]
    sides = ((side + 2 * before - (size - 1) * dilation - 1) // stride + 1 for side in shape[1:3])
    return features, *sides, shape[3]


def forward(window: Window, shape: Shape) -> Phase:
    """From the input to the output, which has this shape."""
    size, stride, before, dilation = window[:4]
    offsets = range(-before, size * dilation - before, dilation)
    rows, columns = (Axis(range(side), stride, range(size), offsets) for side in shape[1:3])
    return rows, columns


def backward(window: Window, shape: Shape) -> list[Phase]:
    """From the output's gradient to that of the input, which has this shape.

    Under a stride, neighbouring pixels meet different taps. A phase is those that meet the same.
    """
    size, stride, before, dilation = window[:4]

    def as_range(numbers: list[int]) -> range:
        step = numbers[1] - numbers[0] if numbers[1:] else 1
        return range(numbers[0], numbers[-1] + step, step) if numbers else range(0)

    def axis(side: int, first: int) -> Axis:
        places = {tap: divmod(first + before - tap * dilation, stride) for tap in range(size)}
        taps = [tap for tap in reversed(places) if places[tap][1] == 0]
        offsets = [places[tap][0] for tap in taps]
        return Axis(range(first, side, stride), 1, as_range(taps), as_range(offsets))

    rows, columns = ([axis(side, at) for at in range(stride)] for side in shape[1:3])
    return list(product(rows, columns))


def nth(numbers: range, n: Value) -> Value:
    return n * numbers.step + numbers.start


def within(at: Value, side: int) -> Value:
    return (at > -1) & (at < side)


def place(image: Buffer, row: Value, column: Value, first: Value) -> Value:
    """Where a channel holds this pixel, from its `first` image on. Past the border, -1."""
    _, height, width, batch = image.shape
    inside = within(row, height) & within(column, width)
    return inside.choose((row * width + column) * batch + first, -1)
