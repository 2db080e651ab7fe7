"""3 x 3 convolution by Winograd's F(4 x 4, 3 x 3), on [channels, height, width, batch].

A tile of 4 x 4 outputs takes 36 multiplications a channel pair instead of 144 (Lavin and Gray,
2016). The three transforms come from evaluating polynomials at five points and at infinity.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_TILE, _SPAN = 4, 6
_POINTS = np.array([0, 1, -1, 0.5, -2])  # of the small sets, the one that rounds least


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


def _to_tiles(x: Array, matrix: np.ndarray) -> Array:
    """[36, channels, tiles * batch]: each tile, with a border if `matrix` is wide, transformed."""
    span = matrix.shape[1]
    border = (span - _TILE) // 2
    down, across = (-(-side // _TILE) * _TILE for side in x.shape[1:3])
    pads = [(border, border + down - x.shape[1]), (border, border + across - x.shape[2])]
    x = jnp.pad(x, [(0, 0), *pads, (0, 0)])
    rows = _transform(matrix, [x[:, i : i + down - 3 : _TILE] for i in range(span)], 0)
    both = _transform(matrix, [rows[..., j : j + across - 3 : _TILE, :] for j in range(span)], 1)
    return both.reshape(_SPAN * _SPAN, len(x), -1)


def _apply(tiles: Array, kernel: Array, shape: tuple[int, ...]) -> Array:
    """Convolve transformed tiles with a kernel, and return to an image of `shape`'s size."""
    _, height, width, batch = shape
    spectrum = np.kron(_KERNEL, _KERNEL) @ kernel.swapaxes(2, 3).reshape(9, -1)
    products = spectrum.reshape(_SPAN * _SPAN, kernel.shape[3], kernel.shape[2]) @ tiles
    products = products.reshape(_SPAN, _SPAN, kernel.shape[3], -(-height // _TILE), -1, batch)
    columns = _transform(_OUTPUT.T, [products[:, j] for j in range(_SPAN)], 4)
    y = _transform(_OUTPUT.T, [columns[i] for i in range(_SPAN)], 2)
    return y.reshape(len(y), y.shape[1] * _TILE, -1, batch)[:, :height, :width]


@jax.custom_vjp
def conv(x: Array, kernel: Array) -> Array:
    """Stride 1 and padding 1; `kernel` is [3, 3, channels, features]."""
    return _apply(_to_tiles(x, _INPUT), kernel, x.shape)


def _gradient(saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    """The input's gradient convolves g with the turned kernel. Both gradients share g's tiles."""
    x, kernel = saved
    tiles = _to_tiles(g, _INPUT)
    dx = _apply(tiles, kernel[::-1, ::-1].swapaxes(2, 3), x.shape)
    spectrum = jnp.einsum("tcm,tfm->tcf", _to_tiles(x, _OUTPUT), tiles)
    turned = np.kron(_KERNEL, _KERNEL).T @ spectrum.reshape(_SPAN * _SPAN, -1)
    return dx, turned[::-1].reshape(kernel.shape)


conv.defvjp(lambda x, kernel: (conv(x, kernel), (x, kernel)), _gradient)
