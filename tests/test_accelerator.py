"""The path of an NVIDIA card, with the CPU standing in for one."""

import importlib.util
import os
import sys
import threading
import time
from dataclasses import replace

import jax
import numpy as np
import pytest
from conftest import ROOT

import mfnas_jax as mf
from mfnas_jax.evaluators import training as evaluator
from mfnas_jax.models.blueprints import Skeleton, blueprint
from mfnas_jax.models.merging import MERGE_UP_TO, Dense, merged_routes
from mfnas_jax.training import progress
from mfnas_jax.training.augment import Normalisation
from mfnas_jax.training.compilation import cache, programs, verdict
from mfnas_jax.training.compilation.options import TUNED, usable
from mfnas_jax.training.compilation.programs import Program
from mfnas_jax.training.engines import choice as engines
from mfnas_jax.training.engines.cuda_graph import TunedEngine
from mfnas_jax.training.engines.jitted import JittedEngine, example_batch
from mfnas_jax.training.recipes import RECIPES
from mfnas_jax.training.step import Task
from mfnas_jax.training.supernet.jitted import TunedSupernet
from mfnas_jax.training.supernet.network import Supernet

SMALL = {"cells": 3, "channels": 4, "batch_size": 16}
CELL = "|nor_conv_1x1~0|+|nor_conv_1x1~0|skip_connect~1|"


def task_of(network):
    return Task(network, replace(RECIPES["nb201"], batch_size=8), Normalisation((9,) * 3, (5,) * 3))


TASK = task_of(blueprint(mf.parse_genotype(CELL), Skeleton(3, 4, 2, (8, 8, 3))))


pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(engines, "is_tuned_for", lambda device: True)
    return jax.devices()[0]


@pytest.fixture
def compiled(monkeypatch):
    """The programs that were compiled rather than loaded, and on which threads."""
    found = []

    def lower(self, device, real=Program.lower):
        found.append((self.identity, threading.current_thread()))
        return real(self, device)

    monkeypatch.setattr(Program, "lower", lower)
    return found


@pytest.fixture
def runners(monkeypatch):
    """The threads that have run a program. On a card, two at once can crash the driver."""
    found = set()

    def execute(*arguments, real=programs._execute):
        found.add(threading.current_thread())
        return real(*arguments)

    monkeypatch.setattr(programs, "_execute", execute)
    return found


def scaling(factor):
    return Program(lambda x: (factor * x,), (np.ones(3, "f"),), factor, TUNED)


def scaled(factor, device):
    return float(scaling(factor).ready(device)(np.ones(3, "f"))[0][0])


def test_options_leave_out_the_users_own_and_the_unknown(card, monkeypatch, tmp_path):
    mine, theirs = "xla_gpu_graph_min_graph_size", "xla_gpu_enable_triton_gemm"
    options = {mine: 1, theirs: False, "xla_from_another_version": True}
    assert usable(options, card) == {mine: 1, theirs: False}
    (tmp_path / "flags").write_text(f"--xla_dump_hlo_as_text\n--{theirs}=true")
    for flags in (f"--{theirs}=true", str(tmp_path / "flags")):
        monkeypatch.setenv("XLA_FLAGS", flags)
        assert usable(options, card) == {mine: 1}


def test_a_program_is_compiled_once_and_changes_no_global_setting(card, compiled):
    before = dict(os.environ), dict(jax.config.values)
    scaling(3).compile_ahead(card)
    assert [scaled(factor, card) for factor in (2, 3, 2, 3)] == [2, 3, 2, 3]
    assert [identity for identity, _ in compiled] == [3, 2]
    assert (dict(os.environ), dict(jax.config.values)) == before


def test_a_convolution_runs_outside_any_graph_before_the_first_program(card, monkeypatch):
    calls = []
    for module, name in ((jax.lax, "conv"), (programs, "_execute")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, f=real, n=name: calls.append(n) or f(*a))
    programs._start_cudnn.cache_clear()
    assert scaled(2, card) == 2 and scaled(3, card) == 3
    assert calls == ["conv", *["_execute"] * 4]


def test_threads_take_short_turns_only_while_a_program_is_traced(card):
    before, seen = sys.getswitchinterval(), []

    def traced(x):
        seen.append(sys.getswitchinterval())
        raise ValueError("not even a failure may leave it changed")

    with pytest.raises(ValueError, match="not even"):
        replace(scaling(2), function=traced).lower(card)
    assert seen[0] < before / 10 and sys.getswitchinterval() == pytest.approx(before, rel=0.001)


def test_a_step_that_cannot_be_compiled_ahead_is_taken_plain(card, engine_pair, monkeypatch):
    def refuse(*_):
        raise jax.errors.JaxRuntimeError("no such kernel")

    monkeypatch.setattr(Program, "lower", refuse)
    monkeypatch.setattr(verdict.Check, "passes", lambda *_: True)
    monkeypatch.setattr(engines, "JittedEngine", lambda *_: engine_pair[1])
    assert engines.engine_ahead(TASK, (lines := []).append)() is engine_pair[1]
    assert len(lines) == 1 and "no such kernel" in lines[0]


@pytest.mark.parametrize("damage", ["cut", "flipped", "foreign"])
def test_a_damaged_program_is_replaced(card, compiled, damage):
    scaled(2, card)
    path = max(cache.root().rglob("*"), key=lambda path: path.is_file() and path.stat().st_size)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content[:50] if damage == "cut" else content)
    if damage == "foreign":
        cache.write(path, b"whole, but no program")
    assert scaled(2, card) == scaled(2, card) == 2 and len(compiled) == 2


def test_a_cache_that_cannot_be_written_costs_time_only(card, compiled, monkeypatch, tmp_path):
    (tmp_path / "file").touch()  # permissions would not stop root
    monkeypatch.setenv("MFNAS_CACHE", str(tmp_path / "file"))
    scaling(2).compile_ahead(card)
    assert scaled(2, card) == scaled(2, card) == 2 and len(compiled) == 2


def test_the_cache_drops_what_was_used_longest_ago(monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 35_000)
    for age, name in enumerate("cba", 1):
        cache.write(cache.root() / name, bytes(10_000))
        os.utime(cache.root() / name, (time.time() - age,) * 2)
    cache.read(cache.root() / "a")
    cache.write(cache.root() / "d", bytes(10_000))
    assert sorted(path.name for path in cache.root().iterdir()) == ["a", "c", "d"]


def test_only_narrow_convolutions_are_merged():
    network = blueprint(mf.parse_genotype("darts_v2"), Skeleton(5, MERGE_UP_TO // 2))
    routes = merged_routes(network, task_of(network).layout, ())
    narrow, wide = routes["cell3_node2_edge0"], routes["cell5_node2_edge0"]
    assert narrow.siblings == ("cell3_node2_edge0", "cell3_node3_edge0")
    assert [stage.layer for stage in narrow.shared + narrow.own][1::3] == [Dense(3)] * 2
    assert [type(stage.layer).__name__ for stage in wide.own].count("Depthwise") == 2


@pytest.fixture(scope="module")
def engine_pair():
    device = jax.devices()[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "write", lambda *_: None)
        patch.setenv("MFNAS_CACHE", os.devnull)
        return TunedEngine(TASK, device, np.float32), JittedEngine(TASK, [device], np.float32)


def test_evaluating_leaves_the_state_alone(engine_pair):
    tuned, plain = engine_pair
    batch, start = example_batch(TASK), TASK.initial_state(0)
    saved = plain.fetch(plain.step(plain.place(start), batch, 0.1)[0])
    state, expected = tuned.place(saved), plain.logits(plain.place(saved), batch.images)
    for _ in range(2):
        np.testing.assert_allclose(tuned.logits(state, batch.images), expected, rtol=1e-4)
    np.testing.assert_equal(tuned.fetch(state), saved)


@pytest.mark.parametrize("fault", [None, "gradient", "now and then", "raises"])
def test_the_first_step_is_checked_once(card, engine_pair, fault, monkeypatch):
    (tuned, plain), lines, steps, ahead = engine_pair, [], [], []

    def step(state, batch, rate, real=tuned.step):
        steps.append(rate)
        if fault == "raises":
            raise RuntimeError("no such kernel")
        state, value = real(state, batch, rate)
        if fault == "gradient" or (fault and len(steps) == 2):
            state = state._replace(momentum=state.momentum.at[::2].set(0))
        return state, value

    def plain_step(*arguments, real=plain.step):
        assert threading.current_thread() is threading.main_thread()
        return real(*arguments)

    monkeypatch.setattr(tuned, "step", step)
    monkeypatch.setattr(plain, "step", plain_step)
    monkeypatch.setattr(Program, "compile_ahead", lambda *_: ahead.append(True))
    monkeypatch.setattr(engines, "TunedEngine", lambda *_: tuned)
    for module in ("choice", "checks"):
        monkeypatch.setattr(
            f"mfnas_jax.training.engines.{module}.JittedEngine", lambda *_, **__: plain
        )
    for _ in range(2):
        assert engines.build_engine(TASK, say=lines.append) is (plain if fault else tuned)
    assert ["plain, slower" in line for line in lines] == [False, *[True] * bool(fault)]
    ahead.clear()
    engines.compile_ahead(TASK)
    assert bool(ahead) == (not fault)
    checked = len(steps)
    verdict._problems.clear()  # as in another process
    assert engines.build_engine(TASK) is (plain if fault else tuned) and len(steps) == checked > 0


@pytest.mark.slow
@pytest.mark.parametrize("mixed", [False, True])
def test_a_supernet_passes_its_check(card, mixed, runners):
    supernet = Supernet(mf.spaces.nb201(), Skeleton(3, 4, 2, (8, 8, 3)), mixed)
    assert isinstance(engines.build_supernet(task_of(supernet.blueprint), supernet), TunedSupernet)
    assert runners == {threading.main_thread()}


@pytest.mark.slow
def test_rounding_alone_does_not_fail_a_deep_network(card):
    chain = "|nor_conv_3x3~0|+|none~0|nor_conv_3x3~1|+|none~0|none~1|nor_conv_3x3~2|"
    task = task_of(blueprint(mf.parse_genotype(chain), Skeleton(17, 8, 10, (8, 8, 3))))
    task = replace(task, recipe=replace(task.recipe, precision="bfloat16"))
    assert isinstance(engines.build_engine(task), TunedEngine)


@pytest.mark.slow
def test_a_search_compiles_each_cell_once_and_ahead(card, compiled, runners, stripes, monkeypatch):
    def train(*arguments, real=evaluator.train):
        deadline = time.monotonic() + 300
        while len(compiled) < 3 and time.monotonic() < deadline:  # before the first has trained
            time.sleep(0.1)
        assert len(compiled) >= 3
        return real(*arguments)

    monkeypatch.setattr(evaluator, "compile_threads", lambda workers: 2)
    monkeypatch.setattr(evaluator, "train", train)
    settings = {"data": stripes(64), "candidates": (3, 3), "epochs": (4, 8), **SMALL}
    first, second = (mf.run_search(**settings).trials for _ in range(2))
    assert len(compiled) == len({trial.genotype for trial in first}) == 5
    assert threading.main_thread() not in {thread for _, thread in compiled}
    assert runners == {threading.main_thread()}
    assert [t.valid_accuracy for t in first] == [t.valid_accuracy for t in second]
    assert max(trial.valid_accuracy for trial in first) > 0.9


@pytest.mark.slow
def test_a_model_of_the_tuned_path_predicts_alike_on_any_other(card, stripes, monkeypatch):
    x, y = stripes(80)
    mf.fit("resnet", (x, y), epochs=15, out="model", **SMALL)
    tuned = mf.load_model("model").probabilities(x)
    monkeypatch.setattr(engines, "is_tuned_for", lambda device: False)
    np.testing.assert_allclose(tuned, mf.load_model("model").probabilities(x), atol=1e-4)
    assert np.mean(tuned.argmax(axis=1) == y) > 0.9


def test_progress_names_compilation_and_counts_it(monkeypatch):
    lines, now, said = [], [0.0], threading.Event()
    monkeypatch.setattr(progress, "_LONG_WAIT", 0)
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    clock = progress.Progress(lambda line: (lines.append(line), said.set()), compilers=2)
    with clock.compiling("trial 1  "):
        said.wait(30)
        now[0] += 20
    on_step = clock.follow("trial 1  ", 2, [2, 2, 2])
    on_step(0, None)
    now[0] += 5
    on_step(1, 0.5)
    # Seven more epochs of 5 s, and three more waits, each for a half share of 20 s.
    assert lines == ["trial 1  compiling", "trial 1  epoch 1/2  loss 0.500  about 65 s left"]


EVERY_PROGRAM = """
from dataclasses import replace
import jax.numpy as jnp
from compile_cost import NETWORKS, absent_card, cost, task_of
import mfnas_jax as mf
from mfnas_jax.models.blueprints import Skeleton
from mfnas_jax.training.supernet.network import Supernet
from mfnas_jax.training.compilation.options import TUNED, usable
from mfnas_jax.training.supernet.jitted import TunedSupernet
from mfnas_jax.training.engines.cuda_graph import logits_program, step_program

card, (best, search, final) = absent_card(), NETWORKS.values()
assert usable(TUNED, card) == TUNED
assert cost(step_program(task_of(*search), jnp.bfloat16), card)[2] <= 1100
programs = [
    step_program(task_of(*best), jnp.bfloat16),
    step_program(task_of(final[0], 5, 48, final[3]), jnp.bfloat16),
    logits_program(task_of(*search), jnp.float32),
]
for mixed, dtype in ((False, jnp.bfloat16), (True, jnp.float32)):
    supernet = Supernet(mf.spaces.darts(), Skeleton(3), mixed).smallest()
    task = replace(task_of(*search), blueprint=supernet.blueprint)
    programs += TunedSupernet(task, supernet, dtype, card).programs().values()
print(*(cost(program, card)[2] for program in programs))
"""


@pytest.mark.slow
def test_each_program_compiles_for_an_h100(python):
    if not any(importlib.util.find_spec(f"jax_cuda{version}_plugin") for version in (12, 13)):
        pytest.skip("needs JAX's CUDA plug-in; see docs/development.md")
    path = os.pathsep.join([str(ROOT / "benchmarks"), os.environ.get("PYTHONPATH", "")])
    kernels = python("-c", EVERY_PROGRAM, PYTHONPATH=path).split()
    assert len(kernels) == 7 and min(map(int, kernels)) > 10
