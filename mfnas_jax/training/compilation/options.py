"""XLA's options for this package's programs. They are given to one compilation at a time."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

Options = Mapping[str, bool | int | str]

QUICK: Options = {
    # Trying out several forms of each small kernel costs far more than it could ever save.
    "xla_gpu_experimental_enable_fusion_autotuner": False,
    "xla_gpu_enable_triton_gemm": False,
}
# Later versions of JAX compile a kernel for each convolution, rather than call cuDNN's own.
CUDNN: Options = {"xla_gpu_experimental_enable_conv_fusion": False}
TUNED: Options = {
    **QUICK,
    **CUDNN,
    # The whole step as one CUDA graph, convolutions included, whose branches run side by side.
    "xla_gpu_enable_command_buffer": (
        "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,CONVOLUTION"
    ),
    "xla_gpu_graph_min_graph_size": 1,
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
}
RUN_ONCE: Options = {**QUICK, "xla_gpu_autotune_level": 0}


def usable(options: Options, device: Any) -> dict[str, Any]:
    """The options that this JAX knows, and that the user has not set in `XLA_FLAGS`."""
    theirs = {flag.lstrip("-").partition("=")[0] for flag in user_flags().split()}
    wanted = tuple(item for item in options.items() if item[0] not in theirs)
    return dict(wanted if _known(wanted, device) else (o for o in wanted if _known((o,), device)))


def user_flags() -> str:
    """`XLA_FLAGS` holds the flags, or the name of a file that does."""
    flags = os.environ.get("XLA_FLAGS", "").strip()
    return Path(flags).read_text() if flags and not flags.startswith("-") else flags


@cache
def _known(options: tuple[tuple[str, Any], ...], device: Any) -> bool:
    """Here an unknown option raises an error, whereas in `XLA_FLAGS` it would end the process."""
    try:
        jax.jit(lambda x: x).lower(shapes_on(device, np.float32(0))).compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return False
    return True


def sharding_on(device: Any) -> jax.NamedSharding:
    return jax.NamedSharding(jax.sharding.Mesh([device], "device"), jax.P())


def shapes_on(device: Any, arguments: Any) -> Any:
    sharding = sharding_on(device)
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arguments
    )
