"""Compile a kernel when JAX lowers a call of it, and make it known to XLA."""

import ctypes
import hashlib
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import mlir
from llvmlite import binding as llvm
from llvmlite import ir

from mfnas_jax.models.kernels.native.code import INT, POINTER, Buffer, Code, strides_of
from mfnas_jax.models.kernels.native.handler import HEADER, add_handler

MOST_TASKS = 16
type Shape = tuple[int, ...]

_LOCK = threading.RLock()
_loaded: dict[str, tuple[bytes, Any]] = {}  # by name: the machine code, and what keeps it in memory


@cache
def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target, features = llvm.Target.from_triple(llvm.get_process_triple()), _features().flatten()
    return target.create_target_machine(llvm.get_host_cpu_name(), features, reloc="pic", jit=True)


_features = cache(llvm.get_host_cpu_features)


@cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(_machine())


def vector_width(batch: int) -> int:
    """How many images share a vector: as many as the processor takes, if few places stay empty."""
    widest = 16 if _features().get("avx512f") else 8 if _features().get("avx") else 4
    return max(w for w in (4, 8, 16) if w <= widest and -batch % w <= max(batch // 4, 3))


def _registers() -> int:
    return 16 if _features().get("sse2") and not _features().get("avx512f") else 32


class Kernel(NamedTuple):
    """`write` is given a `Code`, a `Buffer` for each input and output, and the settings.

    An output that is not wanted has None for its shape and its buffer.
    """

    write: Callable[..., None]
    outputs: tuple[Shape | None, ...]
    tasks: int  # they depend on the shapes alone, so that the number of threads changes no result
    width: int  # of a vector
    settings: tuple[Any, ...]


def _load(name: str, machine_code: bytes) -> None:
    builder = llvm.JITLibraryBuilder().add_object_img(machine_code).add_current_process()
    library = builder.export_symbol(name).link(_linker(), f"{name}_{len(_loaded)}")
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(library[name])))
    _loaded[name] = machine_code, library


@cache
def _prepared(kernel: Kernel, inputs: tuple[Shape, ...]) -> tuple[str, int]:
    """The name under which XLA can call it, and the floats of scratch that it needs."""
    shapes, module = inputs + kernel.outputs, ir.Module()
    pointers = [POINTER for shape in shapes if shape]
    body = ir.Function(module, ir.FunctionType(ir.VoidType(), [INT, *pointers, POINTER]), "body")
    body.linkage = "internal"
    for pointer in body.args[1:]:
        pointer.add_attribute("noalias")
    code = Code(body, kernel.tasks, kernel.width, _registers())
    given = iter(body.args[1:])
    buffers = [shape and Buffer(code, next(given), shape, strides_of(shape)) for shape in shapes]
    kernel.write(code, *buffers, *kernel.settings)
    code.builder.ret_void()
    identity = kernel.write.__module__, kernel.write.__name__, kernel[1:], inputs
    name = f"mfnas_{hashlib.sha256(repr(identity).encode()).hexdigest()[:32]}"
    if name not in _loaded:
        add_handler(name, body, len(inputs), kernel.tasks, code.scratch_size)
        _load(name, _compiled(module))
    return name, HEADER + kernel.tasks * code.scratch_size


def _compiled(module: Any) -> bytes:
    machine = _machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    parsed = llvm.parse_assembly(str(module))
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(parsed))


def _foreign_call(*inputs: Array, kernel: Kernel) -> Sequence[Array]:
    with _LOCK:
        name, scratch = _prepared(kernel, tuple(x.shape for x in inputs))
    return jax.ffi.ffi_call(name, _arrays(*kernel.outputs, (scratch,)))(*inputs)[:-1]


def _arrays(*shapes: Shape | None) -> list[Any]:
    return [jax.core.ShapedArray(shape, np.float32) for shape in shapes if shape]


# A primitive, so that a kernel whose results are never used is never compiled.
_call = Primitive("mfnas_kernel")
_call.multiple_results = True
_call.def_abstract_eval(lambda *_, kernel: _arrays(*kernel.outputs))
_call.def_impl(_foreign_call)
mlir.register_lowering(_call, mlir.lower_fun(_foreign_call), platform="cpu")


def call(kernel: Kernel, *inputs: Array) -> list[Any]:
    if any(x.dtype != np.float32 for x in inputs):
        raise TypeError("a CPU's kernels take float32 alone")
    found = iter(_call.bind(*inputs, kernel=kernel))
    return [shape and next(found) for shape in kernel.outputs]


def total(sums: Array) -> Array:
    """Of the tasks' sums. XLA adds whole arrays faster than it reduces an outer axis."""
    return reduce(jnp.add, list(sums))


def machine_code(program: str) -> dict[str, bytes]:
    """Of the kernels that a program's text names. Another process must `restore` them."""
    return {name: _loaded[name][0] for name in re.findall(r"mfnas_[0-9a-f]{32}", program)}


def restore(kernels: Mapping[str, bytes]) -> None:
    with _LOCK:
        for name in kernels.keys() - _loaded.keys():
            _load(name, kernels[name])
