"""One training on several CPU cores, and the segments that are kept between runs."""

import platform
from dataclasses import replace

import jax
import numpy as np
import pytest

import mfnas_jax as mf
from mfnas_jax.models.blueprints import Skeleton, blueprint
from mfnas_jax.models.layers import Concat, Conv, Norm, Relu
from mfnas_jax.models.layout import network_layout
from mfnas_jax.training.augment import DRAWS, Normalisation
from mfnas_jax.training.engines.dataflow import build_program
from mfnas_jax.training.engines.jitted import JittedEngine
from mfnas_jax.training.engines.lanes import Lanes, mean_of
from mfnas_jax.training.engines.segmented import SegmentedEngine
from mfnas_jax.training.recipes import RECIPES
from mfnas_jax.training.step import Batch, Task


def with_a_node(*edges):
    """A small network whose first cell sums these chains of its input."""
    network = blueprint(mf.parse_genotype("|nor_conv_1x1~0|"), Skeleton(3, 4, 2, (8, 8, 3)))
    stem, first, *others = network.cells
    changed = replace(first, nodes=(tuple((0, chain) for chain in edges),))
    return replace(network, cells=(stem, changed, *others))


def check_against_one_program(network):
    recipe = replace(RECIPES["nb201"], batch_size=8, precision="float32")
    task, generator = (
        Task(network, recipe, Normalisation((99,) * 3, (60,) * 3)),
        np.random.default_rng(0),
    )
    images = generator.integers(64, size=(8, 8, 8, 3), dtype=np.uint8)
    images[4:] += 190  # so that the halves' own statistics would differ
    batch = Batch(images, np.arange(8, dtype=np.int32) % 2, np.full((8, DRAWS), 0.5, "f"), None)

    def step(engine):
        return engine.fetch(engine.step(engine.place(task.initial_state(0)), batch, 0.1)[0])

    whole = step(JittedEngine(task, jax.devices()[:1], np.float32))
    one, two = (step(SegmentedEngine(task, lanes=Lanes(2, cores))) for cores in ([0], [0, 1]))
    jax.tree.map(np.testing.assert_array_equal, one, two)
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, atol=1e-4), two, whole)


def test_batchnorm_sees_the_whole_batch_on_any_number_of_lanes_and_inside_branches():
    branches = Concat(((Conv(2, 1), Norm()), (Conv(2, 3),)))
    check_against_one_program(with_a_node((Relu(), branches, Relu(), Conv(4, 1))))


def test_convolutions_that_share_a_product_keep_their_own_weights():
    def edge(width, size):
        return Relu(), Conv(width, size), Norm(), Conv(4, 1)

    network = with_a_node(edge(2, 3), edge(3, 1), edge(5, 3), edge(3, 3), edge(6, 1))
    program = build_program(network, network_layout(network))
    parts = [program.shapes[step.output][2] for step in program.instructions if step.kind == "part"]
    assert parts == [3, 5, 2, 6, 3]
    check_against_one_program(network)


def test_a_failure_on_one_lane_is_raised_and_holds_up_no_other():
    def work(part):
        mean = yield part, mean_of
        return (yield 6 // part + mean, mean_of)

    lanes, begin = Lanes(2, [0, 1]), lambda lane, parts: [work(part) for part in parts]
    for parts in [0, 2], [2, 0]:
        with pytest.raises(ZeroDivisionError):
            lanes.in_step(begin, parts)
    assert lanes.in_step(begin, [1, 3]) == [6, 6]


COUNTING = """
import numpy as np, mfnas_jax as mf
from mfnas_jax.training.compilation.programs import Program
traced, lower = [], Program.lower
Program.lower = lambda *given: traced.append(1) or lower(*given)
x = np.random.default_rng(0).integers(256, size=(40, 8, 8, 3), dtype=np.uint8)
model = mf.fit("|skip_connect~0|", (x, np.arange(40) % 2), cells=3, channels=2, epochs=1)
print(len(traced), model.losses[0])
"""


@pytest.mark.slow
def test_a_second_run_compiles_nothing_even_after_a_run_with_jaxs_own_cache(python, tmp_path):
    runs = [python("-c", COUNTING, MFNAS_CACHE=str(tmp_path / name)).split() for name in "abb"]
    counts, losses = zip(*runs, strict=True)
    assert int(counts[1]) > 10 and counts[2] == "0" and len(set(losses)) == 1


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators keep nothing")
def test_freed_memory_is_kept_until_it_is_released(python):
    script = """
import numpy as np, psutil
from mfnas_jax.training import allocator
allocator.keep_freed_memory()
for step in (lambda: None, lambda: np.ones(2**25), allocator.release_freed_memory):
    step()
    print(psutil.Process().memory_info().rss / 2**28)
"""
    before, kept, released = map(float, python("-c", script).split())
    assert kept - before > 0.9 and released - before < 0.1
