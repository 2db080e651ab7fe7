"""3 x 3 convolution by Winograd's F(4 x 4, 3 x 3), on [channels, height, width, batch].

A tile of 4 x 4 outputs takes 36 multiplications a channel pair instead of 144 (Lavin and Gray,
2016). The three transforms come from evaluating polynomials at five points and at infinity.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mfnas_jax.models.kernels.products import correlate, count_blocks, mix

_TILE, _SPAN = 4, 6
_BANDS_ABOVE = 2**20  # elements
_POINTS = np.array([0, 1, -1, 0.5, -2])


def _evaluation(coefficients: int) -> np.ndarray:
    finite = np.vander(_POINTS, coefficients, increasing=True)
    return np.vstack([finite, np.eye(coefficients)[-1]])


_OUTPUT = _evaluation(_TILE).astype(np.float32)  # A, [6, 4]
_KERNEL = _evaluation(3).astype(np.float32)  # G, [6, 3]
_INPUT = np.linalg.inv(_evaluation(_SPAN)).T.astype(np.float32)  # B^T, [6, 6]


def _transform(matrix: np.ndarray, parts: list[Array], axis: int) -> Array:
    """Mix `parts` by the rows of `matrix`, along a new axis. One fused loop, run on its own."""
    columns = lax.optimization_barrier(jnp.asarray(matrix.T))
    columns = columns.reshape(*columns.shape, *[1] * (parts[0].ndim - axis))
    terms = [jnp.expand_dims(part, axis) * columns[i] for i, part in enumerate(parts)]
    return lax.optimization_barrier(sum(terms[1:], terms[0]))


def _to_tiles(x: Array, matrix: np.ndarray, blocks: int) -> Array:
    """[blocks, 36, channels, the rest]. With the wider `_INPUT`, x has a border of one pixel."""
    (channels, height, width, batch), span = x.shape, matrix.shape[1]
    down, across = height - span + 1, width - span + 1
    rows = _transform(matrix, [x[:, i : i + down : _TILE] for i in range(span)], 2)
    rows = rows.reshape(channels, blocks, -1, _SPAN, width, batch).transpose(1, 3, 0, 2, 4, 5)
    both = _transform(matrix, [rows[..., j : j + across : _TILE, :] for j in range(span)], 2)
    return both.reshape(blocks, _SPAN * _SPAN, channels, -1)


def _from_tiles(products: Array, width: int, batch: int) -> Array:
    blocks, _, channels, _ = products.shape
    products = products.reshape(blocks, _SPAN, _SPAN, channels, -1, width // _TILE, batch)
    columns = _transform(_OUTPUT.T, [products[:, :, j] for j in range(_SPAN)], 5)
    y = _transform(_OUTPUT.T, [columns[:, i].swapaxes(0, 1) for i in range(_SPAN)], 3)
    return y.reshape(channels, -1, width, batch)


def _convolve(x: Array, kernel: Array, other: Array | None = None) -> tuple[Array, Array]:
    """The convolution, and the transformed correlation [36, other's channels, x's] with `other`.

    A large image goes through in bands of rows, whose transforms stay in the cache.
    """
    channels, height, width, batch = x.shape
    features, across = kernel.shape[3], -(-width // _TILE) * _TILE
    band = _TILE if x.size > _BANDS_ABOVE else -(-height // _TILE) * _TILE
    bands = -(-height // band)
    blocks = count_blocks(band // _TILE, across // _TILE * batch, max(channels, features))
    spectrum = np.kron(_KERNEL, _KERNEL) @ kernel.swapaxes(2, 3).reshape(9, -1)
    spectrum = spectrum.reshape(_SPAN * _SPAN, features, channels)

    def rows(image: Array, number: Array | int, border: int) -> Array:
        below, right = bands * band - height + border, across - width + border
        padded = jnp.pad(image, [(0, 0), (border, below), (border, right), (0, 0)])
        taken = lax.dynamic_slice_in_dim(padded, number * band, band + 2 * border, axis=1)
        return lax.optimization_barrier(taken) if border else taken

    def one_band(number: Array | int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        y, correlation = carry
        tiles = _to_tiles(rows(x, number, 1), _INPUT, blocks)
        if other is not None:
            correlation += correlate(_to_tiles(rows(other, number, 0), _OUTPUT, blocks), tiles)
        part = _from_tiles(mix(spectrum, tiles), across, batch)
        return lax.dynamic_update_slice_in_dim(y, part, number * band, axis=1), correlation

    start = lax.empty((features, bands * band, across, batch), x.dtype), jnp.zeros_like(spectrum)
    y, correlation = one_band(0, start) if bands == 1 else lax.fori_loop(0, bands, one_band, start)
    return y[:, :height, :width], correlation


@jax.custom_vjp
def conv(x: Array, kernel: Array) -> Array:
    """Stride 1 and padding 1; `kernel` is [3, 3, channels, features]."""
    return _convolve(x, kernel)[0]


def _gradient(saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    """The input's gradient convolves g with the turned kernel. Both gradients share g's tiles."""
    x, kernel = saved
    dx, correlation = _convolve(g, kernel[::-1, ::-1].swapaxes(2, 3), x)
    turned = np.kron(_KERNEL, _KERNEL).T @ correlation.reshape(_SPAN * _SPAN, -1)
    return dx, turned[::-1].reshape(kernel.shape)


conv.defvjp(lambda x, kernel: (conv(x, kernel), (x, kernel)), _gradient)
