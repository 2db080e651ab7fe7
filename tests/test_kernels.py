"""The fast forms of the layers against the plain ones, at awkward sizes."""

import gc
import weakref
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mfnas_jax.models.kernels import cpu, gpu, plain
from mfnas_jax.models.layers import Conv
from mfnas_jax.models.layout import output_shape
from mfnas_jax.training.compilation.programs import Program
from mfnas_jax.training.engines import segments
from mfnas_jax.training.engines.lanes import Lanes

C = 9


def normalise(kernels, x, scale, bias):
    if kernels is not gpu:
        return kernels.batch_norm(x, scale, bias, 1e-5, None)[0]
    return gpu.batch_norm(x, {"scale": scale, "bias": bias, "mean": bias, "var": bias}, True, 1e-5)[
        0
    ]


LAYERS = {
    "1x1": (lambda k, x, w: k.conv(x, w, 1, 0), (1, 1, C, 5)),
    "1x1 stride 2": (lambda k, x, w: k.conv(x, w, 2, 0), (1, 1, C, 5)),
    "2x2": (lambda k, x, w: k.conv(x, w, 1, 0), (2, 2, C, 5)),
    "2x2 stride 2": (lambda k, x, w: k.conv(x, w, 2, 0), (2, 2, C, 5)),
    "3x3": (lambda k, x, w: k.conv(x, w, 1, 1), (3, 3, C, 5)),
    "3x3 stride 2": (lambda k, x, w: k.conv(x, w, 2, 1), (3, 3, C, 5)),
    "5x5 stride 3": (lambda k, x, w: k.conv(x, w, 3, 2), (5, 5, C, 5)),
    "depthwise": (lambda k, x, w: k.depthwise(x, w, 1, 2, 1), (5, 5, C)),
    "depthwise stride 2": (lambda k, x, w: k.depthwise(x, w, 2, 1, 1), (3, 3, C)),
    "dilated stride 2": (lambda k, x, w: k.depthwise(x, w, 2, 4, 2), (5, 5, C)),
    "dilated": (lambda k, x, w: k.depthwise(x, w, 1, 2, 2), (3, 3, C)),
    "max": (lambda k, x, w: k.max_pool(x, 3, 1, (1, 1)), ()),
    "max stride 2": (lambda k, x, w: k.max_pool(x, 3, 2, (1, 1)), ()),
    "avg": (lambda k, x, w: k.avg_pool(x, 3, 1, (1, 1)), ()),
    "avg stride 2": (lambda k, x, w: k.avg_pool(x, 3, 2, (1, 1)), ()),
    "avg 2x2": (lambda k, x, w: k.avg_pool(x, 2, 2, (0, 1)), ()),
    "norm": (lambda k, x, w: normalise(k, x, *w), (2, C)),
}


@pytest.mark.parametrize("size", [(8, 8), (7, 10), (2, 3)])
@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients(name, size):
    (layer, weight_shape), generator = LAYERS[name], np.random.default_rng(0)
    x = np.maximum(generator.standard_normal((3, *size, C), np.float32) - 0.5, 0)  # many ties
    w = generator.standard_normal(weight_shape, np.float32)

    def run(function, x, w):
        y, pull_back = jax.vjp(function, x, w)
        return y, *pull_back(np.random.default_rng(1).standard_normal(y.shape, np.float32))

    def fast(x, w):
        return layer(cpu, x.transpose(3, 1, 2, 0), w).transpose(3, 1, 2, 0)

    expected = jax.jit(partial(run, partial(layer, plain)))(x, w)
    for form in (
        jax.jit(partial(run, fast), compiler_options=cpu.COMPILER_OPTIONS),
        jax.jit(partial(run, partial(layer, gpu))),
    ):
        for ours, theirs in zip(form(x, w), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=2e-5 * np.abs(theirs).max())


@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize("stride", [1, 2, 3])
def test_the_layout_knows_the_shape_of_a_convolution(size, stride):
    layer, kernel = Conv(4, size, stride), np.zeros((size, size, 3, 4), "f")
    y = jax.eval_shape(
        lambda x: plain.conv(x, kernel, stride, layer.padding), np.zeros((1, 32, 15, 3), "f")
    )
    assert output_shape(layer, (32, 15, 3)) == y.shape[1:]


def test_options_and_passes_that_xla_does_not_know_cost_speed_only(monkeypatch):
    monkeypatch.setitem(cpu.COMPILER_OPTIONS, "xla_cpu_no_such_option", True)
    monkeypatch.setitem(cpu.COMPILER_OPTIONS, "xla_disable_hlo_passes", "no_such_pass")
    parts = np.arange(6, dtype=np.float32).reshape(2, 3)
    (lane,) = Lanes(1).each
    add = segments.compiled.__wrapped__((segments.adder, (3,), 2), lane)
    assert add(*map(lane.put, parts))[0].tolist() == [3, 5, 7]


def test_a_compiled_program_keeps_nothing_of_its_tracing(empty_cache):
    constant, (lane,) = np.arange(1000, dtype=np.float32), Lanes(1).each
    alive = weakref.ref(constant)
    run = Program(partial(jnp.add, constant), (np.zeros(1000, "f"),), "add", {}).loaded(lane.device)
    del constant
    gc.collect()
    assert alive() is None and run(lane.put(np.ones(1000, "f")))[0][-1] == 1000
