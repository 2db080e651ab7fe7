"""Any convolution on [channels, height, width, batch], as a matrix times the image's patches."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax.models.kernels.pixels import look_up, meetings, strided
from mfnas_jax.models.kernels.products import correlate, count_blocks, flat, mix, stored
from mfnas_jax.models.kernels.windows import Window


def _patches(x: Array, matrix: Array, window: Window) -> Array:
    """[blocks, taps * channels, the rest]."""
    if window.size == window.stride == 1:
        return flat(x)[None]
    (channels, height, width, batch), (inputs, features) = x.shape, matrix.shape
    _, pixels, real = meetings(window, height, width)
    # A result in blocks takes a copy to put in order, which pays only if it is small.
    pays = window.size > 1 and inputs > 2 * features
    blocks = count_blocks(pixels.shape[1], batch, features) if pays else 1
    pixels, real = (t.reshape(len(t), blocks, -1).swapaxes(0, 1) for t in (pixels, real))
    taken = look_up(x.reshape(channels, -1, batch), slice(None), pixels).transpose(1, 2, 0, 3, 4)
    return stored(jnp.where(real[:, :, None, :, None], taken, 0)).reshape(blocks, inputs, -1)


def _from_patches(g: Array, x: Array, window: Window) -> Array:
    """The gradient of `_patches`."""
    if window.size == 1:
        return window.spread([g.reshape(strided(x, window))], x.shape)
    g = g.reshape(len(g) * window.size**2, len(x), -1, x.shape[3])
    taps, pixels, real = meetings(window, x.shape[1], x.shape[2], back=True)
    blocks, columns = np.divmod(pixels, g.shape[2])
    terms = (
        jnp.where(counts[:, None], look_up(g, row, slice(None), column).swapaxes(0, 1), 0)
        for row, column, counts in zip(blocks * window.size**2 + taps, columns, real, strict=True)
    )
    return reduce(jnp.add, terms).reshape(x.shape)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def conv(x: Array, matrix: Array, window: Window) -> Array:
    """`matrix` is [taps * channels, features]. A window starts at every `stride`th pixel."""
    return _forward(x, matrix, window)[0]


def _forward(x: Array, matrix: Array, window: Window) -> tuple[Array, tuple[Array, ...]]:
    patches = _patches(x, matrix, window)
    return mix(matrix.T, patches).swapaxes(0, 1).reshape(strided(x, window)), (x, matrix, patches)


def _gradient(window: Window, saved: tuple[Array, ...], g: Array) -> tuple[Array, Array]:
    x, matrix, patches = saved
    g = stored(flat(g).reshape(len(g), len(patches), -1).swapaxes(0, 1))
    return _from_patches(mix(matrix, g), x, window), correlate(patches, g)


conv.defvjp(_forward, _gradient)
