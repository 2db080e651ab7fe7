"""Layers on [channels, height, width, batch], in the forms that XLA runs fastest on a CPU.

XLA's CPU convolutions and windows are slow, but its matrix products and fused loops are fast. With
the batch innermost, a window is a sum of shifted views, a 1 x 1 convolution is one product, and
every per-channel sum runs along contiguous memory. Each gradient needs only the layer's input.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mfnas_jax.models.kernels import patches, pixels, windows, winograd
from mfnas_jax.models.kernels.products import flat
from mfnas_jax.models.kernels.windows import Window

AXES = "chwn"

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


def _channel_sums(terms: Sequence[Array]) -> list[Array]:
    """Sum several arrays over all but their channels, in one pass over memory.

    Each run along the last axis ends in a sum across a vector, so that axis should be long.
    """
    zeros, axes = [jnp.zeros((), term.dtype) for term in terms], tuple(range(1, terms[0].ndim))
    return lax.reduce(list(terms), zeros, lambda a, b: list(map(jnp.add, a, b)), axes)


def _by_channel(values: Array) -> Array:
    return values[..., None, None, None]


def conv(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    size, _, channels, features = kernel.shape
    if (size, stride) == (3, 1) and channels >= 8 and min(x.shape[1:3]) >= 3:
        return winograd.conv(x, kernel)
    y = patches.conv(x, kernel.reshape(-1, features), Window(size, stride, padding))
    height, width = ((side + 2 * padding - size) // stride + 1 for side in x.shape[1:3])
    return y[:, :height, :width]


def _weighted(views: Sequence[Array], kernel: Array) -> list[Array]:
    rows = _by_channel(kernel.reshape(len(views), -1))
    return [view * rows[i] for i, view in enumerate(views)]


def depthwise(x: Array, kernel: Array, stride: int, padding: int, dilation: int) -> Array:
    return _depthwise(x, kernel, Window(len(kernel), stride, padding, dilation))


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _depthwise(x: Array, kernel: Array, window: Window) -> Array:
    return reduce(jnp.add, _weighted(window.taps(x), kernel))


def _depthwise_gradient(
    window: Window, saved: tuple[Array, Array], g: Array
) -> tuple[Array, Array]:
    x, kernel = saved
    padded = window.back_padded(g)
    views = window.back_views(padded)
    if window.stride == 1:  # one padded copy serves both gradients
        rows = lax.optimization_barrier(x).reshape(*x.shape[:2], -1)
        sums = _channel_sums([view * rows for view in window.back_views(padded, as_rows=True)])
    else:
        sums = _channel_sums([view * g for view in window.taps(x)])
    return window.spread(_weighted(views, kernel), x.shape), jnp.stack(sums).reshape(kernel.shape)


_depthwise.defvjp(lambda x, k, window: (_depthwise(x, k, window), (x, k)), _depthwise_gradient)


def avg_pool(x: Array, size: int, stride: int, padding: tuple[int, int]) -> Array:
    return pixels.avg_pool(x, Window(size, stride, padding[0]))


def max_pool(x: Array, size: int, stride: int, padding: tuple[int, int]) -> Array:
    return windows.max_pool(x, Window(size, stride, padding[0]))


def _means(terms: Sequence[Array]) -> list[Array]:
    return [total * (len(total) / terms[0].size) for total in _channel_sums(terms)]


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
