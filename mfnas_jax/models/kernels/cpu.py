"""Layers on [channels, height, width, batch], in the forms that run fastest on a CPU.

XLA's CPU convolutions and windows are slow, but its fused loops are fast. With the batch innermost,
a pool is a loop over shifted views, and every per-channel sum runs along contiguous memory.
Convolutions go to the `native` kernels. Each gradient needs only the layer's input.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint

from mfnas_jax.models.kernels import pixels, plain, windows
from mfnas_jax.models.kernels.native import calls
from mfnas_jax.models.kernels.native.activations import Activation
from mfnas_jax.models.kernels.native.convolution import convolve
from mfnas_jax.models.kernels.windows import Window
from mfnas_jax.models.layers import HardSwish, Relu

AXES = "chwn"
APPLIES = Relu(), HardSwish()  # the activations that a convolution takes as its `before`

COMPILER_OPTIONS: dict[str, Any] = {
    # Lets sums be reordered into vector lanes. NaN, infinity and division keep their meaning.
    "xla_cpu_enable_fast_math": True,
    "xla_cpu_fast_math_honor_nans": True,
    "xla_cpu_fast_math_honor_infs": True,
    "xla_cpu_fast_math_honor_division": True,
    "xla_cpu_fast_math_honor_functions": True,
    "xla_cpu_enable_fast_min_max": False,
    "xla_cpu_prefer_vector_width": 512,
    "xla_backend_optimization_level": 2,  # as fast to run as 3, and quicker to compile
    # Runs a program's kernels in order, on the thread that calls it, and not on XLA's own.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # Keeps `optimization_barrier` in force through fusion, which would recompute a window's input
    # once for each tap.
    "xla_disable_hlo_passes": "cse_barrier_expander",
}


def flat(x: Array) -> Array:
    """[channels, the rest]. A loop that is fused with a reshape finds its indices by division."""
    return lax.optimization_barrier(x).reshape(len(x), -1)


def stored(x: Array) -> Array:
    """Written to memory with its axes in this order, by the loop that computes it."""
    return lax.optimization_barrier(with_layout_constraint(x, Layout(tuple(range(x.ndim)))))


def _by_channel(values: Array) -> Array:
    return values[..., None, None, None]


def conv(x: Array, kernel: Array, stride: int, padding: int, before: Activation = None) -> Array:
    if not calls.accepted():
        return _by_xla(plain.conv, x, before, kernel, stride, padding)
    if len(kernel) > 1:
        return convolve(x, kernel, Window(len(kernel), stride, padding), before)
    x = windows.subsample(x, stride) if stride > 1 else x  # XLA joins this to the loops around it
    # Each pixel counts as an image of its own, so that a batch of any size fills the vectors.
    y = convolve(flat(x)[:, None, None], kernel, Window(1, 1, 0), before)
    return lax.optimization_barrier(y).reshape(len(y), *x.shape[1:])


def depthwise(
    x: Array, kernel: Array, stride: int, padding: int, dilation: int, before: Activation = None
) -> Array:
    if not calls.accepted():
        return _by_xla(plain.depthwise, x, before, kernel, stride, padding, dilation)
    return convolve(x, kernel, Window(len(kernel), stride, padding, dilation), before)


def _by_xla(layer: Callable[..., Array], x: Array, before: Activation, *rest: Any) -> Array:
    x = x if before is None else jax.nn.relu(x) if before == Relu() else jax.nn.hard_swish(x)
    return layer(x.swapaxes(0, 3), *rest).swapaxes(0, 3)


def avg_pool(x: Array, size: int, stride: int, padding: tuple[int, int]) -> Array:
    return pixels.avg_pool(x, Window(size, stride, padding[0]))


def max_pool(x: Array, size: int, stride: int, padding: tuple[int, int]) -> Array:
    return windows.max_pool(x, Window(size, stride, padding[0]))


def _means(terms: Sequence[Array]) -> list[Array]:
    """Of the rows of several matrices, in one pass over memory."""
    zeros = [jnp.zeros((), term.dtype) for term in terms]
    totals = lax.reduce(list(terms), zeros, lambda a, b: list(map(jnp.add, a, b)), [1])
    return [total * (1 / terms[0].shape[1]) for total in totals]


def moments(x: Array) -> Array:
    """Each channel's mean, and then each one's variance."""
    # Measuring from one of the values avoids cancellation when the mean dwarfs the spread.
    origin = x[:, x.shape[1] // 2, x.shape[2] // 2, 0]
    d = flat(x) - origin[:, None]
    offset, square = _means([d, d * d])
    return jnp.concatenate([origin + offset, jnp.maximum(square - offset * offset, 0)])


def pooled_moments(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The `moments` of a batch, from those of its equal groups."""
    pooled, channels = sum(parts[1:], parts[0]) / len(parts), len(parts[0]) // 2
    pooled[channels:] += sum(np.square(part - pooled)[:channels] for part in parts) / len(parts)
    return pooled


def gradient_moments(x: Array, moments: Array, g: Array) -> Array:
    """The means of g, and then of g * (x - mean)."""
    x, g = flat(x), flat(g)
    return jnp.concatenate(_means([g, g * (x - moments[: len(x), None])]))


def norm_gradients(
    x: Array, scale: Array, moments: Array, g: Array, g_moments: Array, epsilon: float
) -> tuple[Array, Array, Array]:
    """For x, the scale and the bias. If x is one group of a batch, the last two are its share."""
    (mean, var), (g_mean, covariance) = jnp.split(moments, 2), jnp.split(g_moments, 2)
    inverse, count = lax.rsqrt(var + epsilon), x.size / len(x)
    slope, gain = map(
        _by_channel, lax.optimization_barrier([covariance * inverse * inverse, scale * inverse])
    )
    dx = (g - _by_channel(g_mean) - (x - _by_channel(mean)) * slope) * gain
    return dx, covariance * inverse * count, g_mean * count


@partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def batch_norm(
    x: Array, scale: Array, bias: Array, epsilon: float, axis_name: None
) -> tuple[Array, Array, Array]:
    """As `plain.batch_norm` on one device. No gradient flows through the returned statistics."""
    mean, var = jnp.split(moments(x), 2)
    gain = scale * lax.rsqrt(var + epsilon)
    return (x - _by_channel(mean)) * _by_channel(gain) + _by_channel(bias), mean, var


def _batch_norm_forward(x: Array, scale: Array, *rest: Any) -> tuple[Any, Any]:
    found = batch_norm(x, scale, *rest)
    return found, (x, scale, jnp.concatenate(found[1:]))


def _batch_norm_gradient(
    epsilon: float, axis_name: None, saved: tuple[Array, Array, Array], cotangents: Sequence[Array]
) -> tuple[Array, Array, Array]:
    (x, _, own), g = saved, cotangents[0]
    return norm_gradients(*saved, g, gradient_moments(x, own, g), epsilon)


batch_norm.defvjp(_batch_norm_forward, _batch_norm_gradient)
