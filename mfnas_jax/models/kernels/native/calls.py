"""Call a kernel from JAX. It is traced and compiled when the call is lowered."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import mlir
from llvmlite import ir

from mfnas_jax.models.kernels.native import handler, machine
from mfnas_jax.models.kernels.native.code import INT, POINTER, Buffer, Code, Shape, strides_of

_MOST_TASKS = 8


class _Kernel(NamedTuple):
    write: Callable[..., None]
    settings: tuple[Any, ...]
    inputs: tuple[Shape, ...]
    outputs: tuple[Shape | None, ...]
    tasks: int
    vectors: tuple[int, int]  # their width, and the number of registers


@cache
def _prepared(kernel: _Kernel) -> tuple[str, int]:
    """The name under which XLA can call it, and the floats of scratch that it needs."""
    shapes, module = kernel.inputs + kernel.outputs, ir.Module()
    pointers = [POINTER for shape in shapes if shape]
    body = ir.Function(module, ir.FunctionType(ir.VoidType(), [INT, *pointers, POINTER]), "body")
    body.linkage = "internal"
    for pointer in body.args[1:]:
        pointer.add_attribute("noalias")
    code, given = Code(body, kernel.tasks, *kernel.vectors), iter(body.args[1:])
    buffers = [shape and Buffer(code, next(given), shape, strides_of(shape)) for shape in shapes]
    kernel.write(code, *buffers, *kernel.settings)
    code.builder.ret_void()
    identity = repr((kernel.write.__module__, kernel.write.__name__, kernel[1:], handler.VERSION))
    name = machine.PREFIX + hashlib.sha256(identity.encode()).hexdigest()[:32]
    handler.add_handler(name, body, len(kernel.inputs), kernel.tasks, code.scratch_size)
    machine.load(name, module)
    return name, handler.HEADER + kernel.tasks * code.scratch_size


@cache
def accepted() -> bool:
    """Whether this XLA still takes the version of its interface that the kernels follow."""
    try:
        _prepared(_Kernel(lambda code: None, (), (), (), 1, (4, 16)))
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _arrays(*shapes: Shape | None) -> list[Any]:
    return [jax.core.ShapedArray(shape, np.float32) for shape in shapes if shape]


def _foreign_call(*inputs: Array, kernel: _Kernel) -> Sequence[Array]:
    name, scratch = _prepared(kernel)
    return jax.ffi.ffi_call(name, _arrays(*kernel.outputs, (scratch,)))(*inputs)[:-1]


# A primitive, so that a kernel whose results are never used is never compiled.
_call = Primitive("native_kernel")
_call.multiple_results = True
_call.def_abstract_eval(lambda *_, kernel: _arrays(*kernel.outputs))
_call.def_impl(_foreign_call)
mlir.register_lowering(_call, mlir.lower_fun(_foreign_call), platform="cpu")


def empty_places(batch: int) -> int:
    """How many empty images fill the last vector. Vectors are narrower if that would be many."""
    widths, _ = machine.vectors()
    return next(-batch % width for width in widths if -batch % width <= max(batch // 3, 3))


def count_tasks(worthwhile: int) -> int:
    """It depends on the shapes alone, so that the number of threads changes no result."""
    return min(max(worthwhile, 1), _MOST_TASKS)


def call(
    write: Callable[..., None],
    inputs: Sequence[Array],
    outputs: Sequence[Shape | None],
    settings: tuple[Any, ...],
    tasks: int,
) -> list[Any]:
    """Run the kernel that `write` traces, given a `Code`, a `Buffer` an array, and the settings.

    All arrays are float32, and the first is images that fill whole vectors. An output that is not
    wanted is None throughout.
    """
    (widths, registers), shapes = machine.vectors(), tuple(x.shape for x in inputs)
    vectors = next(width for width in widths if shapes[0][3] % width == 0), registers
    kernel = _Kernel(write, settings, shapes, tuple(outputs), tasks, vectors)
    found = iter(_call.bind(*(jnp.asarray(x, np.float32) for x in inputs), kernel=kernel))
    return [shape and next(found) for shape in outputs]


def total(sums: Array) -> Array:
    """Of the tasks' sums. XLA adds whole arrays faster than it reduces an outer axis."""
    return reduce(jnp.add, list(sums))
