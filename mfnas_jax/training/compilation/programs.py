"""Compile a program, or load it if any process has compiled it before."""

import functools
import math
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax._src import config  # these settings have no public, thread-local form
from msgspec import msgpack

from mfnas_jax.models.kernels.native import machine
from mfnas_jax.training.compilation import cache
from mfnas_jax.training.compilation.options import CUDNN, Options, shapes_on, usable

Runnable = Callable[..., Any]

_TRACING = threading.Lock()  # it holds the GIL, so several at once would each end later
_SWITCH_SECONDS = 2e-4


@contextmanager
def _tracing() -> Iterator[None]:
    """A training beside it takes the GIL a dozen times a step, and would wait 5 ms each time."""
    with _TRACING:
        before = sys.getswitchinterval()
        sys.setswitchinterval(min(before, _SWITCH_SECONDS))
        try:
            yield
        finally:
            sys.setswitchinterval(before)


@dataclass(frozen=True)
class Program:
    function: Runnable
    arguments: tuple[Any, ...]  # examples on the host; shapes will do, except for `ready`
    identity: Any  # its `repr` says all that the function depends on, besides this package's code
    options: Options
    donated: tuple[int, ...] = ()

    def lower(self, device: Any) -> jax.stages.Lowered:
        jitted = jax.jit(self.function, donate_argnums=self.donated, keep_unused=True)
        # JAX would make arguments of large constants, which a stored program could not be given.
        with _tracing(), config.embedded_constants_max_bytes(2**40):
            return jitted.lower(*shapes_on(device, self.arguments))

    def _path(self, device: Any) -> Path:
        name = cache.digest(self.identity, self.options, cache.source_digest())
        return cache.folder_of(device) / name

    def _executable(self, device: Any) -> Any:
        path = self._path(device)
        with cache.making(path):
            if stored := cache.read(path):
                with suppress(Exception):  # this JAX may read another form, or raise anything
                    program, kernels = msgpack.decode(stored)
                    machine.restore(kernels)
                    return device.client.deserialize_executable(program, [device])
            return self._compile(device, path)

    def loaded(self, device: Any) -> Runnable:
        """It takes the leaves of its arguments, which must be on the device already."""
        return functools.partial(_execute, self._executable(device))

    def ready(self, device: Any) -> Runnable:
        """It has run once, since the first run sets up each convolution and records the graph.

        CUDA's driver can crash if another thread runs a program meanwhile.
        """
        _start_cudnn(device)
        loaded = self.loaded(device)

        def run(*arguments: Any) -> tuple[Array, ...]:
            return tuple(loaded(*jax.device_put(jax.tree.leaves(arguments), device)))

        jax.block_until_ready(run(*jax.tree.map(lambda x: x.copy(), self.arguments)))
        return run

    def compile_ahead(self, device: Any) -> None:
        """Into the cache, for whichever process needs it, unless another is at it or has done."""
        path = self._path(device)
        with cache.making(path, wait=False) as mine:
            if mine and not path.exists():
                self._compile(device, path)

    def _compile(self, device: Any, path: Path) -> Any:
        lowered, timings = self.lower(device), path.with_name("autotuning")
        options = usable(self.options, device)
        kept = {"xla_gpu_per_fusion_autotune_cache_dir": str(timings)}
        keeps = device.platform != "cpu" and cache.writable(timings)
        # It stays out of JAX's own cache: a program that was loaded is stored without its kernels.
        with config.persistent_cache_min_compile_time_secs(math.inf):
            try:
                compiled = lowered.compile(options | (usable(kept, device) if keeps else {}))
            except jax.errors.JaxRuntimeError:
                compiled = lowered.compile(options)
                shutil.rmtree(timings, ignore_errors=True)  # they were the cause
        executable = compiled.runtime_executable()
        _forget_lowerings()
        with suppress(jax.errors.JaxRuntimeError):
            kernels = machine.machine_code(lowered.as_text()) if device.platform == "cpu" else {}
            cache.write(
                path, msgpack.encode([device.client.serialize_executable(executable), kernels])
            )
        return executable


@functools.cache
def _start_cudnn(device: Any) -> None:
    """Its start fails inside a graph's recording, where a stored program would first call it."""
    x = jax.device_put(np.ones((8, 16, 16, 16), jnp.bfloat16), device)
    convolve = jax.jit(
        lambda x, kernel: jax.lax.conv(x, kernel, (1, 1), "SAME"),
        compiler_options=usable(CUDNN, device),
    )
    convolve(x, x[:, :, :3, :3]).block_until_ready()


def _forget_lowerings() -> None:
    """Under `keep_unused`, one of JAX's caches holds its own keys, and so every old program."""
    with suppress(ImportError, AttributeError):  # it is not part of JAX's public interface
        from jax._src.interpreters import pxla

        pxla._dce_jaxpr.cache_clear()


def _execute(executable: Any, *leaves: Array) -> list[Array]:
    results = executable.execute_sharded(leaves).disassemble_into_single_device_arrays()
    return [shards[0] for shards in results]
