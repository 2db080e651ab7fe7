"""The CPU forms of the layers against the plain ones, at awkward sizes."""

from functools import partial

import jax
import numpy as np
import pytest

from mfnas_jax.kernels import cpu, plain, winograd

C = 9
LAYERS = {
    "1x1": (lambda k, x, w: k.conv(x, w, 1, 0), (1, 1, C, 5)),
    "1x1 stride 2": (lambda k, x, w: k.conv(x, w, 2, 0), (1, 1, C, 5)),
    "2x2": (lambda k, x, w: k.conv(x, w, 1, 0), (2, 2, C, 5)),
    "3x3": (lambda k, x, w: k.conv(x, w, 1, 1), (3, 3, C, 5)),
    "3x3 stride 2": (lambda k, x, w: k.conv(x, w, 2, 1), (3, 3, C, 5)),
    "depthwise": (lambda k, x, w: k.depthwise(x, w, 1, 2, 1), (5, 5, C)),
    "depthwise stride 2": (lambda k, x, w: k.depthwise(x, w, 2, 1, 1), (3, 3, C)),
    "dilated stride 2": (lambda k, x, w: k.depthwise(x, w, 2, 4, 2), (5, 5, C)),
    "max": (lambda k, x, w: k.max_pool(x, 3, 1, (1, 1)), ()),
    "max stride 2": (lambda k, x, w: k.max_pool(x, 3, 2, (1, 1)), ()),
    "avg": (lambda k, x, w: k.avg_pool(x, 3, 1, (1, 1)), ()),
    "avg 2x2": (lambda k, x, w: k.avg_pool(x, 2, 2, (0, 1)), ()),
    "norm": (lambda k, x, w: k.batch_norm(x, w[0], w[1], 1e-5, None)[0], (2, C)),
}


@pytest.mark.parametrize("size", [(8, 8), (7, 10), (2, 3)])
@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients(name, size, monkeypatch):
    monkeypatch.setattr(winograd, "_BANDS_ABOVE", C * 8 * 8 * 3)  # the second size is banded
    (layer, weight_shape), generator = LAYERS[name], np.random.default_rng(0)
    x = np.maximum(generator.standard_normal((3, *size, C), np.float32) - 0.5, 0)  # many ties
    w = generator.standard_normal(weight_shape, np.float32)

    def run(function, x, w):
        y, pull_back = jax.vjp(function, x, w)
        return y, *pull_back(np.random.default_rng(1).standard_normal(y.shape, np.float32))

    def fast(x, w):
        return layer(cpu, x.transpose(3, 1, 2, 0), w).transpose(3, 1, 2, 0)

    ours = jax.jit(lambda x, w: run(fast, x, w), compiler_options=cpu.COMPILER_OPTIONS)
    theirs = jax.jit(lambda x, w: run(partial(layer, plain), x, w))
    for found, expected in zip(ours(x, w), theirs(x, w), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max())
