"""A convolution and its gradients as JAX sees them, in any of the three forms."""

from collections.abc import Sequence
from functools import partial, reduce
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mfnas_jax.models.kernels.native import bands, calls, patches, winograd
from mfnas_jax.models.kernels.native.phases import Settings
from mfnas_jax.models.kernels.windows import Window


def convolve(x: Array, kernel: Array, window: Window, rectify: bool) -> Array:
    """`kernel` is [size, size, channels, features], or has no features if it is depthwise."""
    if kernel.ndim == 3:
        form: ModuleType = bands
    else:
        pays = window[:2] == (3, 1) and len(x) >= 8 and min(x.shape[1:3]) >= 3
        form = winograd if pays else patches
    width = calls.vector_width(batch := x.shape[3])
    filled = jnp.pad(x, [(0, 0)] * 3 + [(0, -batch % width)])  # empty images fill the last vector
    return _convolve(form, Settings(window, rectify, width), filled, kernel)[..., :batch]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _convolve(form: ModuleType, settings: Settings, x: Array, kernel: Array) -> Array:
    return form.convolve(x, kernel, settings)


def _forward(form: ModuleType, settings: Settings, x: Any, kernel: Any) -> tuple[Array, Any]:
    wanted = jax.tree_util.Partial(
        partial(form.gradients, to_input=x.perturbed, to_kernel=kernel.perturbed),
        x.value,
        kernel.value,
    )
    return form.convolve(x.value, kernel.value, settings), wanted


def _backward(form: ModuleType, settings: Settings, gradients: Any, g: Array) -> Sequence[Any]:
    return gradients(g, settings)


_convolve.defvjp(_forward, _backward, symbolic_zeros=True)
