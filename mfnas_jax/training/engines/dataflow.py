"""A network as a list of steps over numbered values, without the steps that have no effect."""

import math
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from mfnas_jax.models import layers
from mfnas_jax.models.layers import Blueprint, Chain, run_network
from mfnas_jax.models.layout import Layout, Shape, joined_shape
from mfnas_jax.training.engines.segments import cut, meets


class Instruction(NamedTuple):
    kind: Literal["segment", "add", "join", "part"]
    inputs: tuple[int, ...]  # a segment runs on the first, and adds any others to its result
    output: int
    chain: Chain = ()
    params: Any = slice(0, 0)  # of the flat vectors: a slice, or an array of positions
    stats: slice = slice(0, 0)
    drop_path: int | None = None  # the column of the path scales
    channels: slice = slice(0, 0)  # that a part takes of its input

    @property
    def has_params(self) -> bool:
        return not isinstance(self.params, slice) or self.params.stop > self.params.start

    @property
    def normalises(self) -> bool:
        return self.stats.stop > self.stats.start


@dataclass
class Program:
    """Value 0 is the images."""

    shapes: list[Shape]
    folded: bool  # whether segments also add; that is faster, and there are more of them to compile
    instructions: list[Instruction] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)


_ABSENT = -1


@lru_cache(4096)
def _measured(chain: Chain, shape: Shape) -> list[tuple[Chain, Shape, int, int, int]]:
    """A chain's segments, each with its output shape and its params, statistics and drop paths."""
    found = []
    for segment in cut(chain):
        layout = Layout()
        shape = layout.add("segment", segment, shape)
        found.append((segment, shape, *layout.ends()))
    return found


def build_program(
    blueprint: Blueprint,
    layout: Layout,
    drops_paths: bool = False,
    left_out: Container[str] | None = None,
) -> Program:
    """`left_out` are the paths of a supernet that do not run. It also turns folding off."""
    program, zeros = Program([blueprint.image_shape], left_out is None), set()

    fresh: set[int] = set()  # results of the current node's edges, which nothing else reads

    def emit(shape: Shape, instruction: Instruction) -> int:
        program.instructions.append(instruction._replace(output=len(program.shapes)))
        program.shapes.append(shape)
        return len(program.shapes) - 1

    def apply(path: str, chain: Chain, value: int) -> int:
        before = len(program.shapes)
        if value == _ABSENT or (left_out and path in left_out):
            return _ABSENT
        (param, stat, column), position = layout.starts[path], 0
        for segment, shape, params, stats, columns in _measured(chain, program.shapes[value]):
            drops = drops_paths and columns > 0
            kept = tuple(x for x in segment if drops or not isinstance(x, layers.DropPath))
            own = slice(param, param + params), slice(stat, stat + stats)
            if kept and isinstance(kept[0], layers.Concat) and meets(kept[0]):
                branches = enumerate(kept[0].branches)
                value = join([apply(f"{path}/branch{position}_{i}", b, value) for i, b in branches])
                kept, own = kept[1:], (slice(0, 0), slice(0, 0))
            if kept:
                column_or_none = column if drops else None
                value = emit(shape, Instruction("segment", (value,), 0, kept, *own, column_or_none))
            position += len(segment)
            param, stat, column = param + params, stat + stats, column + columns
            if isinstance(segment[0], layers.Zero):
                zeros.add(value)
        ends_in_segment = value >= before and program.instructions[value - 1].kind == "segment"
        if ends_in_segment and "_node" in path and "/" not in path and program.folded:
            fresh.add(value)
        return value

    def add(values: list[int]) -> int:
        terms = tuple(v for v in values if v != _ABSENT and v not in zeros) or (values[0],)
        unshared = fresh.copy()
        fresh.clear()
        if len(terms) == 1:
            return terms[0]
        last = max(terms)
        step = program.instructions[last - 1]
        if last not in unshared:  # every term is an earlier state, unchanged
            return emit(program.shapes[last], Instruction("add", terms, 0))
        others = tuple(term for term in terms if term != last)
        program.instructions[last - 1] = step._replace(inputs=step.inputs + others)
        return last

    def join(values: list[int]) -> int:
        shape = joined_shape([program.shapes[value] for value in values])
        return values[0] if len(values) == 1 else emit(shape, Instruction("join", tuple(values), 0))

    program.outputs = run_network(blueprint, 0, apply, add, join)
    if program.folded:
        _share_convolutions(program)
    return program


def _share_convolutions(program: Program) -> None:
    """Like convolutions of one value become a wide one, which reads and prepares it only once."""
    steps, alike = needed(program, program.outputs), defaultdict(list)
    for step in steps:
        if step.chain and isinstance(conv := step.chain[-1], layers.Conv) and not step.inputs[1:]:
            alike[step.inputs, step.chain[:-1], conv.size, conv.stride].append(step)
    replaced: dict[int, list[Instruction]] = {}
    for (inputs, before, *window), readers in alike.items():
        if len(readers) == 1:
            continue
        shapes, wide = [program.shapes[step.output] for step in readers], len(program.shapes)
        program.shapes.append(joined_shape(shapes))
        kernels, parts, end = [], [], 0
        for step, (_, _, features) in zip(readers, shapes, strict=True):
            kernels.append(np.r_[step.params].reshape(-1, features))
            channels = slice(end, end := end + features)
            parts.append(Instruction("part", (wide,), step.output, channels=channels))
            replaced[step.output] = []
        chain = *before, layers.Conv(end, *window)
        shared = Instruction("segment", inputs, wide, chain, np.hstack(kernels).ravel())
        # The last part comes first, so that the gradients arrive in the order of the channels.
        replaced[readers[0].output] = [shared, *parts[::-1]]
    program.instructions = [new for step in steps for new in replaced.get(step.output, [step])]


def step_bytes(program: Program, batch: int) -> int:
    """About the most memory that a training step takes."""
    saved = {s.inputs[0] for s in needed(program, program.outputs) if s.kind == "segment"}
    sizes = [4 * batch * math.prod(program.shapes[value]) for value in saved]
    return sum(sizes) + 8 * max(sizes)


def needed(program: Program, outputs: list[int]) -> list[Instruction]:
    """The instructions that `outputs` depend on."""
    wanted, kept = set(outputs), []
    for instruction in reversed(program.instructions):
        if instruction.output in wanted:
            wanted.update(instruction.inputs)
            kept.append(instruction)
    return kept[::-1]
