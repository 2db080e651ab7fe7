"""Average pools on [channels, height, width, batch], from tables of which pixel meets which.

A loop that looks its pixels up needs no padded copy of the image.
"""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax.models.kernels.plain import window_shares
from mfnas_jax.models.kernels.windows import Window


def _along(window: Window, side: int, back: bool) -> tuple[np.ndarray, np.ndarray, int]:
    """On one axis: the taps, the positions in the other image, and that image's side."""
    size, stride, before = window[:3]
    if back:
        padded = np.arange(side) + before
        taps = np.arange(0, size, stride)[:, None] + padded % stride
        return taps, (padded - taps) // stride, -(-side // stride)
    taps, starts = np.meshgrid(range(size), range(0, side, stride), indexing="ij")
    return taps, starts + taps - before, side


def _meetings(x: Array, window: Window, back: bool = False) -> list[np.ndarray]:
    """The inputs that each output reads or, going `back`, the outputs that read each input.

    Returns their numbers, and whether each lies within the border. Both are [terms, pixels].
    """
    pixels, real = np.array(0), np.array(True)
    for side, others in ((x.shape[1], (1, 3)), (x.shape[2], (0, 2))):
        *both, count = _along(window, side, back)
        tap, at = (np.expand_dims(table, others) for table in both)
        real = real & (tap < window.size) & (at >= 0) & (at < count)
        pixels = pixels * count + at.clip(0, count - 1)
    return [table.reshape(len(table) ** 2, -1) for table in (pixels, real)]


def _weighted_sum(x: Array, pixels: np.ndarray, weights: np.ndarray) -> Array:
    x = x.reshape(len(x), -1, x.shape[3])
    taken = (
        x.at[:, at].get(mode="promise_in_bounds", wrap_negative_indices=False) for at in pixels
    )
    return reduce(jnp.add, map(jnp.multiply, taken, weights[..., None]))


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def avg_pool(x: Array, window: Window) -> Array:
    (pixels, real), sides = _meetings(x, window), (-(-n // window.stride) for n in x.shape[1:3])
    return _weighted_sum(x, pixels, real * _shares(x, window)).reshape(len(x), *sides, -1)


def _shares(x: Array, window: Window) -> np.ndarray:
    return window_shares(x.shape[1], x.shape[2], *window[:3]).ravel()


def _avg_pool_gradient(window: Window, x: Array, g: Array) -> tuple[Array]:
    pixels, real = _meetings(x, window, back=True)
    return (_weighted_sum(g, pixels, real * _shares(x, window)[pixels]).reshape(x.shape),)


avg_pool.defvjp(lambda x, window: (avg_pool(x, window), x), _avg_pool_gradient)
