"""What a kernel is written with. Python's loops are unrolled, and `Code`'s stay loops."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partialmethod
from typing import Any

from llvmlite import ir

FLOAT, INT32, INT, POINTER = ir.FloatType(), ir.IntType(32), ir.IntType(64), ir.PointerType()
LINE = 16  # the floats in a line of the cache

type Index = Value | int
type Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Value:
    """An integer, a condition or a vector of floats, which is known only when the kernel runs."""

    builder: Any
    raw: Any

    def _beside(self, other: "Value | float") -> Any:
        return other.raw if isinstance(other, Value) else self.raw.type(other)

    def _arithmetic(self, name: str, other: "Value | float") -> "Value":
        both = self.raw, self._beside(other)
        if isinstance(self.raw.type, ir.IntType):
            return Value(self.builder, getattr(self.builder, name)(*both))
        return Value(self.builder, getattr(self.builder, f"f{name}")(*both, flags=["contract"]))

    def _compare(self, sign: str, other: "Value | float") -> "Value":
        whole = isinstance(self.raw.type, ir.IntType)
        compare = self.builder.icmp_signed if whole else self.builder.fcmp_ordered
        return Value(self.builder, compare(sign, self.raw, self._beside(other)))

    __add__ = __radd__ = partialmethod(_arithmetic, "add")
    __mul__ = __rmul__ = partialmethod(_arithmetic, "mul")
    __sub__, __and__ = partialmethod(_arithmetic, "sub"), partialmethod(_arithmetic, "and_")
    __floordiv__, __mod__ = partialmethod(_arithmetic, "udiv"), partialmethod(_arithmetic, "urem")
    __lt__, __gt__ = partialmethod(_compare, "<"), partialmethod(_compare, ">")

    def choose(self, yes: "Value | float", no: "Value | float") -> "Value":
        """Of a condition. One of the two must be a `Value`."""
        known: Any = yes if isinstance(yes, Value) else no
        return Value(self.builder, self.builder.select(self.raw, *map(known._beside, (yes, no))))

    def take(self, places: Sequence[int], more: "Value | None" = None) -> "Value":
        """A vector of these elements. Those of `more` are numbered after this one's."""
        mask = ir.VectorType(INT32, len(places))([INT32(place) for place in places])
        return Value(self.builder, self.builder.shuffle_vector(self.raw, (more or self).raw, mask))


def totals(vectors: Sequence[Value]) -> Value:
    """The sum of each of up to four vectors, as one vector."""

    def folded(x: Value) -> Value:
        half = x.raw.type.count // 2
        return x if half < 4 else folded(x.take(range(half)) + x.take(range(half, 2 * half)))

    def pairs(x: Value, y: Value) -> Value:
        return x.take([0, 2, 4, 6], y) + x.take([1, 3, 5, 7], y)

    a, b, c, d = ([*map(folded, vectors)] * 4)[:4]
    return pairs(pairs(a, b), pairs(c, d)).take(range(len(vectors)))


class Variable:
    """A value that changes in a loop."""

    def __init__(self, first: Value) -> None:
        self._builder = first.builder
        with self._builder.goto_entry_block():
            self._slot = self._builder.alloca(first.raw.type)
        self.value = first

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        self._builder.store(new.raw, self._slot)


@dataclass(frozen=True)
class Buffer:
    """An array in memory. An index gives a view of the axes that remain, from that place on."""

    code: "Code"
    pointer: Any
    shape: Shape
    strides: tuple[int, ...]
    element: Any = FLOAT

    def __getitem__(self, index: Index | tuple[Index, ...]) -> "Buffer":
        index = index if isinstance(index, tuple) else (index,)
        offset = sum(at * stride for at, stride in zip(index, self.strides, strict=False))
        rest = slice(len(index), None)
        return replace(self.moved(offset), shape=self.shape[rest], strides=self.strides[rest])

    def __len__(self) -> int:
        return self.shape[0]

    def head(self, rows: int) -> "Buffer":
        return replace(self, shape=(rows, *self.shape[1:]))

    def turned(self) -> "Buffer":
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    def moved(self, offset: Index) -> "Buffer":
        steps = [self.code.integer(offset).raw]
        moved = self.code.builder.gep(self.pointer, steps, source_etype=self.element)
        return replace(self, pointer=moved)

    def unless(self, condition: Value, other: "Buffer") -> "Buffer":
        chosen = self.code.builder.select(condition.raw, other.pointer, self.pointer)
        return replace(self, pointer=chosen)

    def load(self, count: int | None = None) -> Value:
        """An integer, or floats: by default, a whole vector."""
        kind = ir.VectorType(FLOAT, count or self.code.width) if self.element is FLOAT else INT
        return Value(self.code.builder, self.code.builder.load(self.pointer, align=4, typ=kind))

    def prefetch(self) -> None:
        """A hint, which may point anywhere."""
        builder = self.code.builder
        kind = ir.FunctionType(ir.VoidType(), [POINTER, INT32, INT32, INT32])
        hint = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(hint, [self.pointer, INT32(0), INT32(3), INT32(1)])

    def spread(self) -> Value:
        """One float, in every place of a vector."""
        return self.load(1).take([0] * self.code.width)

    def store(self, value: Value) -> None:
        self.code.builder.store(value.raw, self.pointer, align=4)

    def add(self, value: Value) -> None:
        self.store(self.load(value.raw.type.count) + value)

    def clear(self) -> None:
        for start, count in self.code.blocks(self.shape[0] * self.strides[0], LINE):
            self.moved(start).store(self.code.zeros(count))


def strides_of(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Code:
    """The body of a kernel, which runs once for each of its `tasks`, on any thread."""

    def __init__(self, function: Any, tasks: int, width: int, registers: int) -> None:
        entry, body = (function.append_basic_block() for _ in range(2))
        ir.IRBuilder(entry).branch(body)
        self.builder = ir.IRBuilder(body)
        self.task, self.tasks = Value(self.builder, function.args[0]), tasks
        self.width, self.registers = width, registers  # of the vectors
        self._scratch, self.scratch_size = Buffer(self, function.args[-1], (), ()), 0

    def integer(self, number: Index) -> Value:
        return number if isinstance(number, Value) else Value(self.builder, INT(int(number)))

    def zeros(self, count: int | None = None) -> Value:
        return Value(self.builder, ir.VectorType(FLOAT, count or self.width)(None))

    def scratch(self, *shape: int, element: Any = FLOAT) -> Buffer:
        """Memory of the thread's own.

        Its rows never lie a large power of two apart, where they would evict each other.
        """
        strides, size = [], 1
        for side in reversed(shape):
            strides.append(size := size if size % (4 * LINE) else size + LINE)
            size *= side
        start = self._scratch.moved(self.scratch_size)
        self.scratch_size += (-(-size * (1 if element is FLOAT else 2) // LINE) | 1) * LINE
        return replace(start, shape=shape, strides=tuple(strides[::-1]), element=element)

    def when(self, condition: Value) -> Any:
        return self.builder.if_then(condition.raw)

    def either(self, condition: Value) -> Any:
        return self.builder.if_else(condition.raw)

    def range(self, stop: Index, start: Index = 0) -> Iterator[Value]:
        if isinstance(stop, int) and stop == 0:
            return
        test, body, end = (self.builder.append_basic_block() for _ in range(3))
        counter = Variable(self.integer(start))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        at = counter.value
        self.builder.cbranch((at < stop).raw, body, end)
        self.builder.position_at_end(body)
        yield at
        counter.value = at + 1
        self.builder.branch(test)
        self.builder.position_at_end(end)

    def share(self, count: int) -> Iterator[Value]:
        """This task's part of a range."""
        return self.range(*((self.task + end) * count // self.tasks for end in (1, 0)))

    def blocks(self, total: int, most: int) -> Iterator[tuple[Value, int]]:
        """The starts and sizes of nearly equal blocks. A size is known now, for unrolling."""
        count = -(-total // most)
        size, longer = divmod(total, count or 1)
        for number in self.range(longer):
            yield number * (size + 1), size + 1
        for number in self.range(count - longer):
            yield number * size + longer * (size + 1), size
