"""The vocabulary that networks are described in.

A description is plain, hashable data. Flax runs it, `size` counts it, and the ONNX exporter
translates it, so each operation is defined once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np


@dataclass(frozen=True)
class Conv:
    """A square convolution without bias. Odd kernels are padded to keep the size at stride 1."""

    features: int
    size: int
    stride: int = 1

    @property
    def padding(self) -> int:
        return (self.size - 1) // 2


@dataclass(frozen=True)
class Strip:
    """A convolution without bias along the height (axis 0) or the width (axis 1), of odd size.

    It steps by `step` along that axis alone.
    """

    features: int
    size: int
    axis: Literal[0, 1]
    step: int = 1

    def pair(self, along: int, across: int = 1) -> tuple[int, int]:
        """Values for the height and the width."""
        return (across, along) if self.axis else (along, across)


@dataclass(frozen=True)
class Filter:
    """The window of a convolution, padded like `Conv`."""

    size: int
    stride: int = 1
    dilation: int = 1

    @property
    def padding(self) -> int:
        return self.dilation * (self.size - 1) // 2


@dataclass(frozen=True)
class Depthwise(Filter):
    """One filter a channel."""


@dataclass(frozen=True)
class Pool:
    """A pool whose output side is ceil(input / stride). Padding never counts."""

    kind: Literal["max", "avg"]
    size: int
    stride: int

    @property
    def padding(self) -> tuple[int, int]:
        return (self.size - 1) // 2, self.size // 2


@dataclass(frozen=True)
class Norm:
    """Affine batch normalisation."""

    momentum: ClassVar[float] = 0.9
    epsilon: ClassVar[float] = 1e-5

    @classmethod
    def running(cls, old: Any, batch: Any, count: int) -> list[Any]:
        """The running mean and variance, after a batch of `count` values a channel."""
        unbiased = batch[0], batch[1] * (count / max(count - 1, 1))
        return [x + (1 - cls.momentum) * (new - x) for x, new in zip(old, unbiased, strict=True)]


@dataclass(frozen=True)
class Relu:
    pass


@dataclass(frozen=True)
class HardSwish:
    """x * clip(x / 6 + 1 / 2, 0, 1): nearly SiLU, with no exponential (Howard et al., 2019)."""


@dataclass(frozen=True)
class Resize:
    """Shrink the image to a share of its sides. A new pixel is the mean of the area it covers."""

    share: float

    def weights(self, side: int) -> np.ndarray:
        """[new side, side]: the weight of each row, or column, in each new one."""
        new = max(round(side * self.share), 1)
        covered = np.clip(np.linspace(0, side, new + 1)[:, None] - np.arange(side), 0, 1)
        return (np.diff(covered, axis=0) * new / side).astype(np.float32)


@dataclass(frozen=True)
class Gate:
    """Multiply by one weight. Only a supernet has it."""


@dataclass(frozen=True)
class Shift:
    """Move the image one pixel up and left, filling with zeros."""


@dataclass(frozen=True)
class Zero:
    """Zeros, in the shape that an operation of this stride gives."""

    stride: int = 1


@dataclass(frozen=True)
class Concat:
    """Run each branch on the same input and join their channels."""

    branches: tuple["Chain", ...]


@dataclass(frozen=True)
class DropPath:
    """In training, drop whole examples and rescale the rest."""


@dataclass(frozen=True)
class Quadrants:
    """Average four overlapping windows into 2 x 2: 5 x 5 windows on sides of 7 and 8."""

    @staticmethod
    def weights(side: int) -> np.ndarray:
        """[2, side]: the weight of each row, or column, in the two windows."""
        stride = max(3 * side // 8, min(side - 1, 1))
        first = np.arange(side) < side - stride
        return np.stack([first, first[::-1]]).astype(np.float32) / (side - stride)


@dataclass(frozen=True)
class Classify:
    """Average over the image, then a linear layer with bias."""

    classes: int


Layer = (
    Conv
    | Strip
    | Depthwise
    | Pool
    | Norm
    | Relu
    | HardSwish
    | Resize
    | Gate
    | Shift
    | Zero
    | Concat
    | DropPath
    | Quadrants
    | Classify
)
type Chain = tuple[Layer, ...]
type Edge = tuple[int, Chain]
"""The index of what is read, and the layers applied to it."""


@dataclass(frozen=True)
class Cell:
    """A graph of states: first one for each input, then one for each node."""

    inputs: tuple[Edge, ...]  # each reads an earlier cell's output: -1 is the latest
    nodes: tuple[tuple[Edge, ...], ...] = ()  # each sums edges from earlier states
    outputs: tuple[int, ...] = (-1,)  # the states whose channels are joined
    kind: int | None = None  # which of an arch's cells it follows, if it is searched


@dataclass(frozen=True)
class Blueprint:
    """A whole network. The images count as the output before the first cell."""

    image_shape: tuple[int, int, int]  # height, width, channels
    cells: tuple[Cell, ...]  # from the stem to the classifier
    auxiliary: Edge | None = None  # a second classifier in training, and the cell that it reads


def edge_name(node: int, position: int) -> str:
    return f"node{node}_edge{position}"


def run_cell[T](
    cell: Cell,
    earlier: Sequence[T],
    apply: Callable[[str, Chain, T], T],
    add: Callable[[list[T]], T],
    join: Callable[[list[T]], T],
) -> T:
    """Walk a cell over any kind of value. `apply` is given the name of each edge's weights."""
    states = [apply(f"input{i}", chain, earlier[at]) for i, (at, chain) in enumerate(cell.inputs)]
    for edges in cell.nodes:
        terms = [apply(edge_name(len(states), i), c, states[at]) for i, (at, c) in enumerate(edges)]
        states.append(add(terms))
    return join([states[at] for at in cell.outputs])


def run_network[T](
    blueprint: Blueprint,
    images: T,
    apply: Callable[[str, Chain, T], T],
    add: Callable[[list[T]], T],
    join: Callable[[list[T]], T],
) -> list[T]:
    """Walk a network like `run_cell`. Returns the logits, and then the auxiliary logits if any."""
    outputs = [images]
    for number, cell in enumerate(blueprint.cells):

        def named(edge: str, chain: Chain, x: T, number: int = number) -> T:
            return apply(f"cell{number}_{edge}", chain, x)

        outputs.append(run_cell(cell, outputs, named, add, join))
    if blueprint.auxiliary is None:
        return [outputs[-1]]
    at, chain = blueprint.auxiliary
    return [outputs[-1], apply("auxiliary", chain, outputs[at + 1])]
