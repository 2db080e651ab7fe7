"""The vocabulary that networks are described in.

A description is plain, hashable data. Flax runs it, `size` counts it, and the ONNX exporter
translates it, so each operation is defined once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypeVar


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
class Depthwise:
    """One filter a channel, padded like `Conv`."""

    size: int
    stride: int = 1
    dilation: int = 1

    @property
    def padding(self) -> int:
        return self.dilation * (self.size - 1) // 2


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


@dataclass(frozen=True)
class Relu:
    pass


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


@dataclass(frozen=True)
class Classify:
    """Average over the image, then a linear layer with bias."""

    classes: int


Layer: TypeAlias = (
    Conv | Depthwise | Pool | Norm | Relu | Shift | Zero | Concat | DropPath | Quadrants | Classify
)
Chain: TypeAlias = tuple[Layer, ...]
Edge: TypeAlias = tuple[int, Chain]
"""The index of what is read, and the layers applied to it."""


@dataclass(frozen=True)
class Cell:
    """A graph of states: first one for each input, then one for each node."""

    inputs: tuple[Edge, ...]  # each reads an earlier cell's output: -1 is the latest
    nodes: tuple[tuple[Edge, ...], ...] = ()  # each sums edges from earlier states
    outputs: tuple[int, ...] = (-1,)  # the states whose channels are joined


@dataclass(frozen=True)
class Blueprint:
    """A whole network. The images count as the output before the first cell."""

    image_shape: tuple[int, int, int]  # height, width, channels
    cells: tuple[Cell, ...]  # from the stem to the classifier
    auxiliary: Edge | None = None  # a second classifier in training, and the cell that it reads


T = TypeVar("T")


def run_cell(
    cell: Cell,
    earlier: Sequence[T],
    apply: Callable[[str, Chain, T], T],
    add: Callable[[list[T]], T],
    join: Callable[[list[T]], T],
) -> T:
    """Walk a cell over any kind of value. `apply` is given the name of each edge's weights."""
    states = [apply(f"input{i}", chain, earlier[at]) for i, (at, chain) in enumerate(cell.inputs)]
    for edges in cell.nodes:
        name = f"node{len(states)}_edge"
        states.append(add([apply(f"{name}{i}", c, states[at]) for i, (at, c) in enumerate(edges)]))
    return join([states[at] for at in cell.outputs])
