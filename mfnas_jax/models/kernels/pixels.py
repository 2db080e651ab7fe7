"""Sliding windows on [channels, height, width, batch], as tables of which pixel meets which.

A loop that looks its pixels up needs no padded copy of the image, and can write in any order.
"""

from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax.models.kernels.plain import window_shares
from mfnas_jax.models.kernels.windows import Window


class Meetings(NamedTuple):
    """Each is [terms, pixels]. A meeting past the border names the nearest pixel within it."""

    taps: np.ndarray  # the position in the window
    pixels: np.ndarray  # the other image's, counted row by row
    real: np.ndarray


def strided(x: Array, window: Window) -> tuple[int, ...]:
    """The shape of a window's output, with any number of channels."""
    return -1, *(-(-side // window.stride) for side in x.shape[1:3]), x.shape[3]


def _along(window: Window, side: int, back: bool) -> tuple[np.ndarray, np.ndarray, int]:
    """On one axis: the taps, the positions in the other image, and that image's side."""
    size, stride, before = window[:3]
    if back:
        padded = np.arange(side) + before
        taps = np.arange(0, size, stride)[:, None] + padded % stride
        return taps, (padded - taps) // stride, -(-side // stride)
    taps, starts = np.meshgrid(range(size), range(0, side, stride), indexing="ij")
    return taps, starts + taps - before, side


def meetings(window: Window, height: int, width: int, back: bool = False) -> Meetings:
    """The inputs that each output reads or, going `back`, the outputs that read each input."""
    taps, pixels, real = np.array(0), np.array(0), np.array(True)
    for side, others in ((height, (1, 3)), (width, (0, 2))):
        *both, count = _along(window, side, back)
        tap, at = (np.expand_dims(x, others) for x in both)
        real = real & (tap < window.size) & (at >= 0) & (at < count)
        taps = taps * window.size + tap.clip(max=window.size - 1)
        pixels = pixels * count + at.clip(0, count - 1)
    return Meetings(*(x.reshape(len(x) ** 2, -1) for x in (taps, pixels, real)))


def look_up(x: Array, *index: np.ndarray | slice) -> Array:
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _weighted_sum(x: Array, pixels: np.ndarray, weights: np.ndarray) -> Array:
    x = x.reshape(len(x), -1, x.shape[3])
    terms = zip(pixels, weights, strict=True)
    return reduce(jnp.add, (look_up(x, slice(None), at) * weight[:, None] for at, weight in terms))


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def avg_pool(x: Array, window: Window) -> Array:
    _, pixels, real = meetings(window, x.shape[1], x.shape[2])
    return _weighted_sum(x, pixels, real * _shares(x, window)).reshape(strided(x, window))


def _shares(x: Array, window: Window) -> np.ndarray:
    return window_shares(x.shape[1], x.shape[2], *window[:3]).ravel()


def _avg_pool_gradient(window: Window, x: Array, g: Array) -> tuple[Array]:
    _, pixels, real = meetings(window, x.shape[1], x.shape[2], back=True)
    return (_weighted_sum(g, pixels, real * _shares(x, window)[pixels]).reshape(x.shape),)


avg_pool.defvjp(lambda x, window: (avg_pool(x, window), x), _avg_pool_gradient)
