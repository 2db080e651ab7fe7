"""`auto`: its sizes, its plan, what it finds out about the data, and whole runs."""

import json
import math
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from msgspec.structs import replace

import mfnas_jax as mf
from mfnas_jax import report
from mfnas_jax.auto import planning, search, sizing, training
from mfnas_jax.auto.__main__ import main
from mfnas_jax.auto.augmentation import find_augmentation, mirroring_pays
from mfnas_jax.auto.config import AutoConfig
from mfnas_jax.auto.defaults import default_design, smallest_design
from mfnas_jax.auto.problem import Marks, design_of, genotype_of, open_problem
from mfnas_jax.auto.progress import Augmentation, Clock, Plan, Progress, Record, Trial
from mfnas_jax.auto.proposals import variations
from mfnas_jax.models.size import blueprint_size
from mfnas_jax.training import timed
from mfnas_jax.training.distillation import Distiller
from mfnas_jax.training.metrics import paired_difference


def problem_of(images, labels, **settings):
    config = AutoConfig(**settings)
    problem = open_problem(config, (images, labels))
    return problem, sizing.Limits(problem, config)


@pytest.mark.parametrize("side", [8, 32, 100])
@pytest.mark.parametrize(
    ("measure", "most"), [("params", 5000), ("params", 100_000), ("macs", 400_000)]
)
def test_a_limit_sizes_the_default_network(stripes, side, measure, most):
    problem, limits = problem_of(*stripes(20, side), **{f"max_{measure}": most})
    design = default_design(problem, limits, math.inf)
    found = getattr(blueprint_size(problem.task(design).blueprint), measure)
    assert 0.7 * most < found <= most
    assert problem.work(design_of(genotype_of(design))) == problem.work(design)


def test_time_and_latency_size_it_too(stripes, monkeypatch):
    problem, free = problem_of(*stripes(20, 32))
    large = default_design(problem, free, math.inf)
    seconds = sizing.guessed_seconds(problem, large) / 3
    assert sizing.guessed_seconds(problem, default_design(problem, free, seconds)) <= seconds

    def by_macs(model):
        return blueprint_size(model.network).macs * (1 + model.description.mirrored) / 1e6

    monkeypatch.setattr(sizing, "latency_ms", by_macs)
    problem, limits = problem_of(*stripes(20, 32), max_latency_ms=2)
    design = default_design(problem, limits, math.inf)
    assert 1e6 < problem.work(design).macs < 2e6
    assert not limits.allow(design, mirrored=True)


def test_the_search_keeps_to_the_limits_and_tries_every_block(stripes):
    problem, limits = problem_of(*stripes(20, 32), max_params=12_000, max_macs=2_000_000)
    found = variations(problem, limits, default_design(problem, limits, math.inf), 0)
    sizes = np.array([problem.work(design_of(genotype_of(design)))[:2] for design in found])
    assert len(set(found)) > 200 and (sizes <= (12_000, 2_000_000)).all()
    assert len({stage.block for design in found for stage in design.stages if stage.depth}) == 5


def test_what_cannot_be_done_gets_one_line_that_says_what_would_work(stripes, refused):
    images, labels = stripes(40)
    np.savez("images.npz", train_x=images, train_y=labels)
    given = "--data", "images.npz", "--out", "run"
    least = int(refused(main, *given, "--max-params", 100).split()[-3])
    problem, limits = problem_of(images, labels, max_params=least)
    assert limits.allow(smallest_design(problem))
    assert "max_latency_ms" in refused(main, *given, "--max-latency-ms", 0.0001)
    assert float(refused(main, *given, "--minutes", 0.01).split()[-3]) > 0.1
    assert "data is needed" in refused(main)
    assert not Path("run").exists()
    Path("run").mkdir()
    Path("run/model.npz").write_text("mine")
    assert "choose another folder" in refused(main, *given)
    assert Path("run/model.npz").read_text() == "mine"


def test_a_search_gets_only_the_time_and_the_images_that_can_pay_for_it(stripes):
    def plan(images, minutes, allowed=True):
        problem, _ = problem_of(*stripes(images, 8))
        bare = Plan("", 1e-4, 7, 5, training_end=60 * minutes)
        return planning.with_search(bare, problem, Clock(60 * minutes), allowed)

    assert "longer training" in plan(3000, 1).no_search
    assert "too few" in plan(200, 60).no_search
    assert plan(3000, 60, allowed=False).no_search
    long = plan(3000, 60)
    assert not long.no_search and 8 <= long.trials <= 480 / 25
    assert long.trials_end + long.playoff_seconds < 0.6 * 3600


@pytest.mark.parametrize(("slowness", "pauses"), [(1, [5]), (1, [5, 5]), (4, [])])
def test_a_pause_of_the_machine_is_not_taken_for_its_speed(stripes, monkeypatch, slowness, pauses):
    problem, _ = problem_of(*stripes(200, 32))
    design, now, waits = smallest_design(problem), [0.0], iter([0, 0, *pauses])
    speed = slowness * sizing.guessed_seconds(problem, design)

    class Machine:
        place = fetch = staticmethod(lambda state: state)

        def step(self, state, batch, rate):
            now[0] += speed * len(batch.labels) + next(waits, 0)
            return state, 0.0

    clock = SimpleNamespace(monotonic=lambda: now[0])
    for module in (planning, timed):
        monkeypatch.setattr(module, "time", clock)
    assert planning._time_steps(problem, design, Machine()) == pytest.approx(speed, rel=0.25)


def test_a_rival_must_beat_the_default_network_clearly():
    def pick(score, loss):
        default, failed = Trial("default", 1, 1, score=0.8, loss=0.6), Trial("x", 1, 1, error="no")
        playoff = [default, failed, Trial("rival", 1, 1, score=score, loss=loss)]
        return search.winner(playoff, "default")

    assert pick(0.81, 0.55) == "rival"
    assert pick(0.81, 0.595) == pick(0.79, 0.55) == pick(0.9, 0.7) == "default"


class MeanImages:
    """An engine that needs no compiling: it answers with the class of the nearest mean image."""

    def __init__(self, problem):
        self.shape, self.rates = (problem.classes, *problem.dataset.image_shape), []

    def place(self, state):
        return state

    fetch = place

    def step(self, state, batch, rate):
        """It mirrors and shifts as the draws say, and keeps its sums in the place of a momentum."""
        self.rates.append(rate)
        sums = state.momentum if state.momentum.ndim > 1 else np.zeros(self.shape)
        shifts = np.rint((2 * batch.draws[:, 1:3] - 1) * self.shape[1] / 8).astype(int)
        for image, label, draw, shift in zip(*batch[:3], shifts, strict=True):
            sums[label] += np.roll(image[:, ::-1] if draw[0] < 0.5 else image, shift, (0, 1))
        return state._replace(momentum=sums), np.float32(0)

    def logits(self, state, images):
        means = state.momentum / state.momentum.mean(axis=(1, 2, 3), keepdims=True)
        images = images / images.mean(axis=(1, 2, 3), keepdims=True)
        return -np.square(images[:, None] - means).sum(axis=(2, 3, 4)) / 10


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (np.s_[:8], np.s_[8:], Augmentation(True, "all")),
        (np.s_[:, :8], np.s_[:, 8:], Augmentation(False, "all")),
        (np.s_[::2], np.s_[1::2], Augmentation(True, "sideways")),
        (np.s_[:, ::2], np.s_[:, 1::2], Augmentation(False, "none")),
    ],
)
def test_it_finds_out_which_augmentations_are_safe(first, second, expected, tmp_path):
    labels, bright = np.arange(200) % 2, np.zeros((2, 16, 16, 1))
    bright[0][first] = bright[1][second] = 50
    images = np.random.default_rng(0).integers(200, size=(200, 16, 16, 1)) + bright[labels]
    problem, limits = problem_of(images.astype(np.uint8), labels)
    progress = Progress(tmp_path, Clock(60), Record(Plan("", 1, 1, 1e6, 60)))
    parts = smallest_design(problem), MeanImages(problem), progress, limits.config
    assert find_augmentation(problem, *parts)[0] == expected


@pytest.mark.parametrize(
    ("on_all", "on_two", "pays"),
    [(-0.05, 0, True), (0.03, 0, True), (0.1, 0, False), (0, math.log(2), False)],
    ids=["it helps", "it trails a little", "it trails far", "two of fifty classes merge"],
)
def test_mirroring_may_slow_a_short_training_but_not_merge_classes(on_all, on_two, pays):
    generator, labels = np.random.default_rng(0), np.arange(1000) % 50
    plain = generator.exponential(0.5, 1000)
    mirrored = plain * generator.uniform(0.7, 1.3, 1000) + on_all + on_two * (labels < 2)
    assert mirroring_pays(Marks(0.8, mirrored), Marks(0.8, plain), labels) == pays


def test_training_anneals_by_the_clock_or_the_epochs_whichever_ends_first(stripes, monkeypatch):
    problem, _ = problem_of(*stripes(100))
    task, engine = problem.task(smallest_design(problem)), MeanImages(problem)
    monkeypatch.setattr(time, "monotonic", lambda: float(len(engine.rates)))  # a second a step

    def rates(deadline, epochs, share=0.0):
        engine.rates.clear()
        start = timed.Snapshot(task.initial_state(0), share)
        assert timed.train_until(task, engine, problem.train, start, deadline, epochs, 0).share == 1
        return np.array(engine.rates) / task.recipe.learning_rate

    steps = 5 * math.ceil(len(problem.train) / task.recipe.batch_size)
    np.testing.assert_allclose(rates(4, 100), [1, 0.75, 0.5, 0.25])
    np.testing.assert_allclose(rates(1000, 5), 1 - np.arange(steps) / steps)
    np.testing.assert_allclose(rates(2, 100, share=0.5), [0.5, 0.25])


def test_the_interval_of_a_difference_covers_the_truth():
    generator, labels, covered = np.random.default_rng(0), np.zeros(300, int), 0
    for _ in range(400):
        ours, theirs = (np.eye(2)[1 * (generator.random(300) > p)] for p in (0.8, 0.7))
        low, high = paired_difference(ours, theirs, labels)[1]
        covered += low < 0.1 < high
    assert 0.92 < covered / 400 < 0.98


@pytest.mark.slow
def test_a_run_searches_survives_an_interruption_and_delivers(stripes, monkeypatch, capsys):
    images, labels = stripes(400, 8)
    np.savez("images.npz", train_x=images, train_y=labels)
    words = ["--data", "images.npz", "--minutes", "30", "--max-params", "1500", "--out", "run"]
    words += ["--flip"]  # on these stripes, the probes for mirroring would tie
    brief = {"trials": 2, "trial_epochs": 3, "trials_end": 900, "finalists": 2}
    monkeypatch.setattr(
        planning, "with_search", lambda plan, *_: replace(plan, **brief, playoff_seconds=2)
    )
    monkeypatch.setattr(
        search,
        "winner",
        lambda playoff, default: next(t.genotype for t in playoff if t.genotype != default),
    )
    monkeypatch.setattr(training, "MOST_EPOCHS", 40)
    monkeypatch.setattr(planning, "_TEACHER_ANYWAY", 0)
    monkeypatch.setattr(training, "_LEAST_TAUGHT", 0.02)

    def interrupted(task, engine, split, start, deadline, epochs, seed, report=None):
        ended = timed.train_until(task, engine, split, start, deadline, 20, seed)
        if report and isinstance(engine, Distiller):
            report(ended._replace(share=0.5))
            raise KeyboardInterrupt
        return ended

    with monkeypatch.context() as patch:
        patch.setattr(training, "train_until", interrupted)
        assert main(words) == 130
    assert "The best model so far" in capsys.readouterr().err
    assert np.mean(np.array(mf.load_model("run").predict(images)) == labels) > 0.9
    assert not Path("run/result.json").exists()

    Path("run/report.html").write_text("mine")
    assert main(words) == 0
    out, err = capsys.readouterr()
    assert "Resuming" in err and "trial" not in err and "Pick" in out
    result = json.loads(Path("run/result.json").read_text())
    assert result["test_accuracy"] > 0.9 and result["epochs"] == pytest.approx(40)
    assert len({trial["genotype"] for trial in result["trials"]}) == len(result["playoff"]) == 2
    assert result["genotype"] != result["plan"]["default"] and result["teacher"]["epochs"]
    assert Path("run/report.html").read_text() == "mine"

    settings = {"minutes": 30, "max_params": 1500, "flip": True}
    model = mf.auto("images.npz", **settings, out="run")  # read back
    size = blueprint_size(model.network)
    assert model.test_accuracy == result["test_accuracy"] and result["mirrored"]
    assert (result["params"], result["macs"]) == (
        size.params,
        2 * size.macs,
    ) and size.params <= 1500
    session = onnxruntime.InferenceSession("run/export/model.onnx")
    exported = session.run(None, {"images": images})[0]
    np.testing.assert_allclose(exported, model.probabilities(images), atol=1e-3)
    assert report.main(["run", "--out", "page.html"]) == 0
    assert "Accuracy against size" in Path("page.html").read_text()
    assert main([*words, "--seed", "1"]) == 2

    again = mf.fit("run", epochs=1, seed=1)
    assert again.description.genotype == result["genotype"]
    np.testing.assert_array_equal(again.learned, np.unique(model.learned))
