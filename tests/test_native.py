"""The CPU's convolution kernels against XLA's own, on any processor's vectors and on threads."""

from functools import cache, partial

import jax
import numpy as np
import pytest
from llvmlite import ir

from mfnas_jax.models.kernels import cpu, plain
from mfnas_jax.models.kernels.native import calls, code, handler, machine
from mfnas_jax.models.layers import HardSwish, Relu
from mfnas_jax.training.compilation.programs import Program
from mfnas_jax.training.engines.lanes import Lane

ACTIVATIONS = {None: lambda x: x, Relu(): jax.nn.relu, HardSwish(): jax.nn.hard_swish}
PROCESSORS = [([4], 16), ([4], 32), ([8, 4], 16), ([16, 8, 4], 32)]


def draw(seed):
    """Arrays, and the rest of a convolution's arguments. The seeds go through the three forms."""
    generator = np.random.default_rng(seed)
    pick = lambda *options: options[generator.integers(len(options))]  # noqa: E731
    channels, features, sides = pick(8, 13, 26), pick(1, 7, 20), generator.integers(3, 40, 2)
    size, stride = (3, 1) if seed % 3 == 0 else (pick(1, 2, 3, 5), pick(1, 2, 3))
    shape, rest = (size, size, channels, features), (stride, (size - 1) // 2)
    if seed % 3 == 1:
        size, dilation = pick(3, 5, 7), pick(1, 2)
        shape, rest = (size, size, channels), (stride, size // 2 * dilation, dilation)
    x = 3 * generator.standard_normal((channels, *sides, pick(1, 5, 16, 25, 48)), np.float32)
    return x, generator.standard_normal(shape, np.float32), rest, pick(*ACTIVATIONS)


def ours(rest, before, x, kernel):
    return (cpu.depthwise if kernel.ndim == 3 else cpu.conv)(x, kernel, *rest, before)


def xlas(rest, before, x, kernel):
    layer = plain.depthwise if kernel.ndim == 3 else plain.conv
    return layer(ACTIVATIONS[before](x).swapaxes(0, 3), kernel, *rest).swapaxes(0, 3)


def both_ways(layer, x, kernel):
    y, pull_back = jax.vjp(layer, x, kernel)
    return y, *pull_back(np.random.default_rng(0).standard_normal(y.shape, np.float32))


def each_alone(layer, x, kernel):
    y, to_input = jax.vjp(lambda x: layer(x, kernel), x)
    return *to_input(np.ones(y.shape, "f")), jax.grad(lambda w: layer(x, w).sum())(kernel)


def check(seed, run=both_ways):
    x, kernel, *settings = draw(seed)
    found, expected = (
        jax.jit(partial(run, partial(f, *settings)))(x, kernel) for f in (ours, xlas)
    )
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, atol=5e-5 * np.abs(other).max())


@pytest.mark.parametrize("seed", range(12))
def test_values_and_gradients_with_any_processors_vectors(seed, monkeypatch):
    monkeypatch.setattr(machine, "vectors", lambda: PROCESSORS[seed % 4])
    check(seed)


@pytest.mark.parametrize("seed", range(12, 15))
def test_one_gradient_without_the_other(seed):
    check(seed, each_alone)


@pytest.mark.parametrize("seed", range(15, 18))
def test_the_number_of_threads_changes_no_bit(seed, empty_cache):
    x, kernel, *settings = draw(seed)
    x, found = np.resize(x, (len(x), 40, 40, 32)), []
    program = Program(partial(both_ways, partial(ours, *settings)), (x, kernel), seed, {})
    for lane in (Lane((0,), 1), Lane((0, 1, 2), 3)):
        run = program.loaded(lane.device)
        found += [run(lane.put(x), lane.put(kernel)) for _ in range(10)]
    for outputs in found[1:]:
        for one, other in zip(outputs, found[0], strict=True):
            np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("seed", range(3))
def test_nan_passes_through_an_activation(seed):
    x, kernel, rest, _ = draw(seed)
    for before in (Relu(), HardSwish()):
        assert np.isnan(ours(rest, before, x * np.nan, kernel)).all()


def test_another_process_runs_a_stored_program_without_compiling(python, empty_cache):
    script = """
import sys, numpy as np, jax
from mfnas_jax.models.kernels import cpu
from mfnas_jax.training.compilation.programs import Program
given = np.ones((2, 3, 3, 8), "f"), np.ones((1, 1, 2, 5), "f")
function = (lambda x, kernel: cpu.conv(x, kernel, 1, 0)) if sys.argv[1] == "first" else None
print(np.sum(Program(function, given, "sum", {}).ready(jax.devices()[0])(*given)))
"""
    assert {float(python("-c", script, turn)) for turn in ("first", "second")} == {2 * 5 * 9 * 8}


def test_an_xla_that_refuses_the_kernels_costs_speed_only(monkeypatch):
    assert calls.accepted()
    monkeypatch.setattr(handler, "VERSION", (99, 0))
    monkeypatch.setattr(calls, "accepted", cache(calls.accepted.__wrapped__))
    assert not calls.accepted()
    for seed in range(3):
        check(seed)


@pytest.fixture
def fenced(monkeypatch):
    """Kernels count here each load or store that lies outside its array."""
    strays, bounds, moved, scratch = np.zeros(1, np.int64), {}, code.Buffer.moved, code.Code.scratch

    def bounds_of(buffer):
        floats = buffer.shape[0] * buffer.strides[0] if buffer.shape else 0
        own = buffer.pointer, floats * (4 if buffer.element is code.FLOAT else 8)
        return bounds.setdefault(id(buffer.pointer), (own, buffer.pointer))[0]

    def tracked(buffer, offset):
        new = moved(buffer, offset)
        bounds[id(new.pointer)] = bounds_of(buffer), new.pointer
        return new

    def own_scratch(self, *shape, **options):
        del bounds[id((new := scratch(self, *shape, **options)).pointer)]
        return new

    def count_strays(buffer, kind):
        (start, size), builder = bounds_of(buffer), buffer.code.builder
        if size:
            at = builder.sub(*(builder.ptrtoint(x, code.INT) for x in (buffer.pointer, start)))
            last = size - (4 * kind.count if isinstance(kind, ir.VectorType) else 8)
            with builder.if_then(builder.icmp_unsigned(">", at, code.INT(last))):
                counter = builder.inttoptr(code.INT(strays.ctypes.data), code.POINTER)
                builder.atomic_rmw("add", counter, code.INT(1), "monotonic")

    def load(buffer, count=None, load=code.Buffer.load):
        count_strays(buffer, (value := load(buffer, count)).raw.type)
        return value

    def store(buffer, value, store=code.Buffer.store):
        count_strays(buffer, value.raw.type)
        store(buffer, value)

    for name, function in (("moved", tracked), ("load", load), ("store", store)):
        monkeypatch.setattr(code.Buffer, name, function)
    monkeypatch.setattr(code.Code, "scratch", own_scratch)
    monkeypatch.setattr(machine, "PREFIX", f"fenced{strays.ctypes.data}_")
    monkeypatch.setattr(calls, "_prepared", calls._prepared.__wrapped__)
    return strays


@pytest.mark.parametrize("seed", range(18, 24))
def test_no_kernel_reaches_outside_its_arrays(seed, fenced):
    check(seed)
    assert fenced[0] == 0


def test_the_fence_counts_a_stray_load(fenced):
    def write(code, x, y):
        y.store(x[0, 0, 0, 1].load())

    jax.block_until_ready(calls.call(write, [np.ones((1, 1, 1, 4), "f")], [(4,)], (), 1))
    assert fenced[0] == 1
