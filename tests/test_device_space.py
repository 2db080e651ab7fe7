"""The space for small devices: its sizes, its engines and its exports."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

import mfnas_jax as mf
from mfnas_jax.exporting.onnx_graph import to_onnx
from mfnas_jax.exporting.stablehlo import to_stablehlo
from mfnas_jax.models.blueprints import Skeleton
from mfnas_jax.models.size import blueprint_size
from mfnas_jax.models.stages import Design, Stage, staged
from mfnas_jax.training.augment import DRAWS, Normalisation, augment, tempered
from mfnas_jax.training.engines.cuda_graph import TunedEngine
from mfnas_jax.training.engines.grouped import GroupedEngine
from mfnas_jax.training.engines.jitted import JittedEngine
from mfnas_jax.training.model import Description, Model
from mfnas_jax.training.recipes import RECIPES
from mfnas_jax.training.step import Batch, Task

SPACE = mf.spaces.device()
SHAPE = 14, 18, 3
NORMALISE = Normalisation((120.0,) * 3, (60.0,) * 3)
EVERY_PART = Design(
    0.75,
    (
        Stage(8, 1, "plain", "none"),
        Stage(8, 2, "inverted", "stride"),
        Stage(10, 2, "cell", "average"),
        Stage(8, 1, "separable", "max"),
        Stage(8, 1, "residual", "none"),
    ),
    ("pointwise", "skip", "pool"),
)


def test_it_spans_thousands_to_millions_of_parameters_and_counts_them_exactly():
    skeleton, counts = Skeleton(17, 16), np.array([len(own) for own in SPACE.options])
    for picks in np.random.default_rng(0).integers(counts, size=(20, len(counts))):
        genotype = SPACE.decode(picks[None])
        built = blueprint_size(SPACE.network(genotype, skeleton))
        assert SPACE.network_size(genotype, skeleton) == built
    least, most = SPACE.decode(0 * counts[None]), SPACE.decode(counts[None] - 1)
    most = dict(most) | {f"block{i}": "plain" for i in range(1, 5)}
    assert SPACE.network_size(least, skeleton).params < 5000
    assert SPACE.network_size(most, skeleton).params > 5_000_000


def test_choices_that_change_nothing_have_one_spelling():
    absent = EVERY_PART.stages[4]._replace(depth=0)
    one, other = (
        EVERY_PART._replace(stages=(*EVERY_PART.stages[:4], last))
        for last in (absent, absent._replace(width=64, block="cell"))
    )
    np.testing.assert_array_equal(SPACE.arch(one), SPACE.arch(other))
    assert SPACE.design(SPACE.decode(SPACE.arch(EVERY_PART))) == EVERY_PART


def test_exports_and_a_saved_model_average_the_mirror_image():
    task = Task(staged(EVERY_PART, SHAPE, 3), RECIPES["quick"], NORMALISE)
    params, stats = task.layout.initial(0)
    about = Description("", Skeleton(17, 16, 3, SHAPE), tuple("abc"), *NORMALISE, None)
    weights = task.layout.named(1.55 * params, stats)
    Model(replace(about, mirrored=True), weights, task.blueprint).save("model")
    model = Model.load("model")
    images = np.random.default_rng(0).integers(256, size=(4, *SHAPE), dtype=np.uint8)

    def by_onnx(model, images):
        return onnxruntime.InferenceSession(to_onnx(model)).run(None, {"images": images})[0]

    found = by_onnx(model, images)
    np.testing.assert_allclose(by_onnx(model, images[:, :, ::-1].copy()), found, atol=1e-5)
    assert np.abs(by_onnx(Model(about, weights, task.blueprint), images) - found).max() > 1e-3
    np.testing.assert_allclose(model.probabilities(images), found, atol=1e-4)
    exported = jax.export.deserialize(bytearray(to_stablehlo(model)))
    np.testing.assert_allclose(exported.call(images), found, atol=1e-4)


def test_warps_do_only_what_the_recipe_allows():
    generator = np.random.default_rng(0)
    images = generator.integers(256, size=(16, 16, 16, 3), dtype=np.uint8)
    draws, recipe = generator.random((16, DRAWS), np.float32), RECIPES["quick"]
    warp = jax.jit(lambda draws: augment(recipe, NORMALISE, jnp.asarray(images), draws) * 60 + 120)

    def warped(**changes):
        return np.rint(warp(tempered(replace(recipe, strength=1, **changes), draws)))

    np.testing.assert_array_equal(warped(flip=False, warps="none"), images)
    mirrored = (warped(warps="none") == images[:, :, ::-1]).all(axis=(1, 2, 3))
    np.testing.assert_array_equal(mirrored, draws[:, 0] < 0.5)
    sideways = warped(flip=False, warps="sideways")
    assert (sideways != images).any()
    assert (sideways[:, :, :, None] == images[:, :, None]).all(axis=(1, 4)).any(axis=2).all()
    assert (warped(flip=False) != sideways).mean() > 0.5


@pytest.mark.slow
def test_every_engine_takes_the_same_step_and_lanes_change_no_result():
    recipe = replace(RECIPES["quick"], batch_size=16, group=16, precision="float32")
    task, generator = (
        Task(staged(EVERY_PART, SHAPE, 3), recipe, NORMALISE),
        np.random.default_rng(0),
    )
    images = generator.integers(256, size=(32, *SHAPE), dtype=np.uint8)
    whole = Batch(images, np.arange(32, dtype=np.int32) % 3, np.full((32, DRAWS), 0.5, "f"), None)

    def step(engine, size):
        batch = jax.tree.map(lambda x: x[:size], whole)
        state, loss = engine.step(engine.place(task.initial_state(0)), batch, 0.1)
        return float(loss), engine.fetch(state)

    device, start = jax.devices()[0], task.initial_state(0).params
    loss, state = step(JittedEngine(task, [device], jnp.float32, True), 16)
    for engine in (GroupedEngine(task), TunedEngine(task, device, jnp.float32)):
        own_loss, own = step(engine, 16)
        assert own_loss == pytest.approx(loss, rel=1e-4)
        error = np.linalg.norm(own.params - state.params) / np.linalg.norm(state.params - start)
        assert error < 0.02
    double = replace(task, recipe=replace(recipe, batch_size=32))
    one, two = (step(GroupedEngine(double, cores=cores), 32)[1] for cores in ([0], [0, 1]))
    jax.tree.map(np.testing.assert_array_equal, one, two)
