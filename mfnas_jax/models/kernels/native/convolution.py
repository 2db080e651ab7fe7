"""A convolution and its gradients as JAX sees them, in any of the three forms."""

from functools import partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mfnas_jax.models.kernels.native import bands, calls, patches, winograd
from mfnas_jax.models.kernels.native.activations import Activation
from mfnas_jax.models.kernels.windows import Window


def convolve(x: Array, kernel: Array, window: Window, activation: Activation) -> Array:
    """`kernel` is [size, size, channels, features], or has no features if it is depthwise."""
    pays = window[:2] == (3, 1) and len(x) >= 8 and min(x.shape[1:3]) >= 3
    form = bands if kernel.ndim == 3 else winograd if pays else patches
    filled = jnp.pad(x, [(0, 0)] * 3 + [(0, calls.empty_places(batch := x.shape[3]))])
    return _convolve(form, (window, activation), filled, kernel)[..., :batch]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _convolve(form: ModuleType, settings: Any, x: Array, kernel: Array) -> Array:
    return form.convolve(x, kernel, *settings)


def _forward(form: ModuleType, settings: Any, *given: Any) -> tuple[Array, Any]:
    """A gradient that nothing needs, such as that of the images, is left out."""
    values, wanted = [x.value for x in given], [x.perturbed for x in given]
    pull_back = jax.tree_util.Partial(partial(form.gradients, wanted=wanted), *values)
    return _convolve(form, settings, *values), pull_back


_convolve.defvjp(_forward, lambda _, settings, back, g: back(g, *settings), symbolic_zeros=True)
