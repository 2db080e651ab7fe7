"""Each engine against the reference networks in PyTorch, which run in float64."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfnas_jax as mf
from mfnas_jax.models import blueprints, layers
from mfnas_jax.models.blueprints import Skeleton, blueprint
from mfnas_jax.models.kernels import cpu, gpu, plain
from mfnas_jax.spaces import DartsGenotype, darts, parse_genotype
from mfnas_jax.training.augment import DRAWS, Normalisation
from mfnas_jax.training.engines.cuda_graph import TunedEngine
from mfnas_jax.training.engines.jitted import JittedEngine, example_batch
from mfnas_jax.training.engines.lanes import Lanes
from mfnas_jax.training.engines.segmented import SegmentedEngine
from mfnas_jax.training.recipes import RECIPES
from mfnas_jax.training.step import Batch, Task, TrainState

torch = pytest.importorskip("torch", reason="needs PyTorch and xautodl; see docs/development.md")
pytest.importorskip("xautodl", reason="needs PyTorch and xautodl; see docs/development.md")
import pytorch_reference as reference  # noqa: E402
from xautodl.nas_infer_model.DXYs import base_cells  # noqa: E402

OPS = [op for op in darts().ops if op != "none"]
EVERY_DARTS_OP = DartsGenotype(
    tuple(zip([*OPS, OPS[0]], (0, 1, 2, 0, 3, 1, 4, 2), strict=True)),
    (2, 3, 4, 5),
    tuple(zip([*OPS, OPS[2]], (0, 1, 1, 0, 0, 1, 1, 4), strict=True)),  # each at stride 2
    (2, 3, 4, 5),
)
EVERY_NB201_OP = (
    "|nor_conv_3x3~0|+|avg_pool_3x3~0|nor_conv_1x1~1|+|skip_connect~0|none~1|nor_conv_3x3~2|"
)
DEAD_EDGES = "|none~0|+|nor_conv_1x1~0|none~1|+|avg_pool_3x3~0|nor_conv_3x3~1|none~2|"
NASNET_OPS = "conv_7x1_1x7", "sep_conv_7x7"
NASNET = DartsGenotype(*(tuple(zip(NASNET_OPS * 2, (0, 1, 2, 2), strict=True)), (2, 3)) * 2)
CASES = {
    "nasnet": (NASNET, Skeleton(5, 4, 7, (16, 16, 3)), "search"),
    "nb201": (parse_genotype(EVERY_NB201_OP), Skeleton(5, 8, 7, (16, 16, 3)), "nb201"),
    "dead edges": (parse_genotype(DEAD_EDGES), Skeleton(5, 8, 7, (16, 16, 3)), "nb201"),
    "darts": (EVERY_DARTS_OP, Skeleton(5, 4, 7, (32, 32, 3), auxiliary=True), "cifar"),
    "imagenet": (parse_genotype("mfnas"), Skeleton(5, 4, 7, (224, 224, 3), True), "imagenet-darts"),
}
ENGINES = {
    "segmented": lambda task, dtype: SegmentedEngine(task, lanes=Lanes(2)),
    "whole": lambda task, dtype: JittedEngine(task, jax.devices()[:1], dtype),
    "tuned": lambda task, dtype: TunedEngine(task, jax.devices()[0], dtype),
}
BATCH, RATE = 4, 0.002


TOLERANCES = {"logits": 1e-5, "loss": 1e-5, "gradient": 1e-4, "stats": 1e-5, "three steps": 1e-3}


def error(ours, theirs):
    return np.linalg.norm(np.asarray(ours) - theirs) / np.linalg.norm(theirs)


def errors(genotype, skeleton, task, engine, seed, monkeypatch):
    """Relative errors over three steps from the same weights."""
    recipe, layout = task.recipe, task.layout
    generator, found = np.random.default_rng(seed), {}
    torch.manual_seed(seed)
    network = reference.reference_network(genotype, skeleton).double()
    for name, module in network.named_modules():
        if isinstance(module, torch.nn.ReLU):
            # ImageNet's second stem changes the first one's output in place, as ours reproduces.
            # Elsewhere another ReLU follows, so only a SiLU in its place would show the change.
            module.inplace &= name.startswith("stem1")
        if isinstance(module, torch.nn.BatchNorm2d):  # off the values that hide mistakes
            torch.nn.init.uniform_(module.weight, 0.5, 1.5)
            torch.nn.init.uniform_(module.bias, -0.5, 0.5)
    network.drop_path_prob = recipe.drop_path
    optimizer = reference.reference_optimizer(network, recipe)
    start, stats = layout.flatten(reference.reference_weights(network, layout))
    state = engine.place(TrainState(start, stats, np.zeros_like(start)))

    for step in range(3):
        images = generator.integers(256, size=(BATCH, *skeleton.image_shape), dtype=np.uint8)
        labels = generator.integers(skeleton.classes, size=BATCH, dtype=np.int32)
        scales = np.float32(generator.random((BATCH, layout.drop_paths)) < 0.8) / np.float32(0.8)
        columns = iter(torch.tensor(scales.T)[..., None, None, None])
        monkeypatch.setattr(base_cells, "drop_path", lambda x, _, c=columns: x * next(c))
        x = (torch.tensor(images).permute(0, 3, 1, 2).double() - 120) / 60
        draws = np.full((BATCH, DRAWS), 0.5, np.float32)
        batch = Batch(images, labels, draws, scales if recipe.drop_path else None)
        state, loss = engine.step(state, batch, RATE)
        expected = reference.reference_step(
            network, optimizer, recipe, x, torch.tensor(labels).long()
        )
        if step == 0:  # the first momentum is the gradient, clipped and decayed
            buffers = reference.reference_weights(
                network, layout, lambda p: optimizer.state[p]["momentum_buffer"]
            )
            found["gradient"] = error(engine.fetch(state).momentum, layout.flatten(buffers)[0])
            found["loss"] = error(loss, expected.numpy())

    now = engine.fetch(state)
    params, stats = layout.flatten(reference.reference_weights(network, layout))
    found["three steps"] = error(now.params - start, params - start)
    found["logits"] = error(engine.logits(state, images), network.eval()(x)[1].detach().numpy())
    arch = mf.spaces.nb201().encode(genotype) if genotype.space == "nb201" else None
    # Edges that nothing reads gather no statistics, and a DARTS cell has none.
    if arch is None or (mf.spaces.nb201().canonical(arch) == arch).all():
        found["stats"] = error(now.stats, stats)
    return found


class Smooth(layers.Relu):
    """A layer of its own, so that nothing compiled with it serves another test."""


class Apart(layers.Relu):
    """A ReLU that the convolutions do not recognise, and so leave to XLA."""


@pytest.fixture
def smooth(monkeypatch):
    """Rounding now and then switches a ReLU or a max-pool, and then the gradient jumps.

    So gradients are compared with SiLU and average pools in their place, on both sides.
    """
    silu = torch.nn.functional.silu
    monkeypatch.setattr(blueprints, "Relu", Smooth)
    monkeypatch.setattr(jax.nn, "relu", jax.nn.silu)
    monkeypatch.setattr(torch.nn.ReLU, "forward", lambda self, x: silu(x, self.inplace))
    return lambda genotype: parse_genotype(str(genotype).replace("max_pool", "avg_pool"))


def task_of(genotype, skeleton, recipe_name):
    unchanged = {"cutout": 0, "imagenet": False}  # with draws of one half, nothing is augmented
    recipe = replace(RECIPES[recipe_name], batch_size=BATCH, learning_rate=RATE, **unchanged)
    return Task(blueprint(genotype, skeleton), recipe, Normalisation((120,) * 3, (60,) * 3))


def check(case, engine, monkeypatch, dtype=jnp.float32, tolerances=TOLERANCES, draws=4):
    task = task_of(*case)
    built = ENGINES[engine](task, dtype)
    for seed in range(draws):
        found = errors(*case[:2], task, built, seed, monkeypatch)
        assert all(found.get(name, 0) < bound for name, bound in tolerances.items()), found


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("case", "engine"),
    [
        (case, engine)
        if case not in ("imagenet", "nasnet") and engine != "whole"
        else slow(case, engine)
        for case in CASES
        for engine in ENGINES
    ],
)
def test_logits_gradients_and_three_steps(case, engine, smooth, monkeypatch):
    genotype, *rest = CASES[case]
    check((smooth(genotype), *rest), engine, monkeypatch, draws=8)


@pytest.mark.parametrize(
    ("case", "engine"), [("nb201", "tuned"), slow("darts", "tuned"), slow("darts", "whole")]
)
def test_bfloat16_stays_close(case, engine, smooth, monkeypatch):
    """Each rounding is of up to 0.4%. A DARTS gradient is off by 5 to 12%, in either form."""
    close = {"logits": 0.03, "loss": 0.01, "gradient": 0.15, "stats": 0.01, "three steps": 0.15}
    genotype, *rest = CASES[case]
    check((smooth(genotype), *rest), engine, monkeypatch, jnp.bfloat16, close)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_the_loss_with_relus_and_max_pools(engine, monkeypatch):
    check(CASES["darts"], engine, monkeypatch, tolerances={"loss": TOLERANCES["loss"]}, draws=8)


@pytest.mark.slow
def test_depthwise_convolutions_that_are_too_wide_to_merge(smooth, monkeypatch, empty_cache):
    monkeypatch.setattr("mfnas_jax.models.merging.MERGE_UP_TO", 4)  # the first cell's only
    check((smooth(EVERY_DARTS_OP), *CASES["darts"][1:]), "tuned", monkeypatch)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kernels", [plain, cpu, gpu])
def test_max_pools_from_the_same_input(kernels, stride):
    generator = np.random.default_rng(0)
    x = torch.tensor(generator.integers(5, size=(2, 3, 9, 8)).astype("f"), requires_grad=True)
    y = torch.nn.functional.max_pool2d(x, 3, stride, 1)
    y.backward(g := torch.tensor(generator.integers(9, size=y.shape).astype("f")))

    def turned(tensor):
        return np.einsum(f"nchw->{kernels.AXES}", tensor.detach().numpy())

    found, pull_back = jax.vjp(lambda x: kernels.max_pool(x, 3, stride, (1, 1)), turned(x))
    np.testing.assert_array_equal(found, turned(y))
    np.testing.assert_array_equal(pull_back(turned(g))[0], turned(x.grad))


def test_a_relu_that_a_convolution_applies_changes_nothing(monkeypatch):
    links = [("max_pool_3x3", 0), ("sep_conv_3x3", 1)] * 4
    genotype = DartsGenotype(*(tuple(links), (2, 3, 4, 5)) * 2)
    case, gradients = (genotype, Skeleton(5, 4, 7, (8, 8, 3)), "search"), []
    check(case, "segmented", monkeypatch, tolerances={"loss": TOLERANCES["loss"]})
    for relu in (layers.Relu, Apart):
        monkeypatch.setattr(blueprints, "Relu", relu)
        task = task_of(*case)
        state, _ = SegmentedEngine(task).step(task.initial_state(0), example_batch(task), 0.1)
        gradients.append(state.momentum)
    assert error(*gradients) < 1e-5


@pytest.mark.parametrize(
    ("name", "count", "engine"),
    [
        ("nb201", 10, "segmented"),
        slow("nb201", 25, "segmented"),
        slow("darts", 3, "segmented"),
        slow("nb201", 5, "tuned"),
        slow("darts", 1, "tuned"),
    ],
)
def test_random_cells_are_wired_rightly(name, count, engine, smooth, monkeypatch):
    space = getattr(mf.spaces, name)()
    archs = np.asarray(space.sample(jax.random.key(0), count))
    for arch in archs[space.is_valid(archs)]:
        check((smooth(space.decode(arch)), *CASES[name][1:]), engine, monkeypatch, draws=2)
