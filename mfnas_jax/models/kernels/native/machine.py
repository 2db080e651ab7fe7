"""This machine's processor, and the kernels that have been compiled for it and given to XLA."""

import ctypes
import re
import threading
from collections.abc import Mapping
from functools import cache
from typing import Any

import jax
from llvmlite import binding as llvm

PREFIX = "mfnas_kernel_"  # of each kernel's name

_LOCK = threading.Lock()
_loaded: dict[str, tuple[bytes, Any]] = {}  # by name: the machine code, and what keeps it in memory
_features = cache(llvm.get_host_cpu_features)


def vectors() -> tuple[list[int], int]:
    """The floats that a vector may have, from the most, and the number of registers."""
    if _features().get("avx512f"):
        return [16, 8, 4], 32
    return [8, 4] if _features().get("avx") else [4], 16 if _features().get("sse2") else 32


def _target() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target, features = llvm.Target.from_triple(llvm.get_process_triple()), _features().flatten()
    return target.create_target_machine(llvm.get_host_cpu_name(), features, reloc="pic", jit=True)


@cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(_target())


def _compiled(module: Any) -> bytes:
    """The loops are in vectors and unrolled already, so few passes have anything to do."""
    target, passes = _target(), llvm.create_new_module_pass_manager()
    module.triple, module.data_layout = target.triple, str(target.target_data)
    parsed = llvm.parse_assembly(str(module))
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.run(parsed, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return bytes(target.emit_object(parsed))


def load(name: str, kernel: Any) -> None:
    """Let XLA call the function of this name, in an LLVM module or in machine code."""
    with _LOCK:
        if name in _loaded:
            return
        code = kernel if isinstance(kernel, bytes) else _compiled(kernel)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        library = builder.export_symbol(name).link(_linker(), name)
        jax.devices("cpu")  # or XLA would put off its answer until it starts
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(library[name])))
        _loaded[name] = code, library


def machine_code(program: str) -> dict[str, bytes]:
    """Of the kernels that a program's text names. Another process must `restore` them."""
    return {name: _loaded[name][0] for name in re.findall(rf"{PREFIX}[0-9a-f]+", program)}


def restore(kernels: Mapping[str, bytes]) -> None:
    for name, code in kernels.items():
        load(name, code)
