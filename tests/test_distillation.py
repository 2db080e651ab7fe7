"""Learning from a teacher: the loss, what the teacher is shown, and `auto`'s use of one."""

import json
import math
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import mfnas_jax as mf
from mfnas_jax.auto import planning, training
from mfnas_jax.auto.__main__ import main
from mfnas_jax.auto.config import AutoConfig
from mfnas_jax.auto.defaults import default_design
from mfnas_jax.auto.problem import design_of, genotype_of, open_problem
from mfnas_jax.auto.progress import Augmentation, Clock, Plan, Progress, Record
from mfnas_jax.auto.sizing import Limits, guessed_seconds
from mfnas_jax.models.stages import Design, Stage, staged
from mfnas_jax.training import timed
from mfnas_jax.training.augment import Normalisation, augment
from mfnas_jax.training.distillation import Distiller
from mfnas_jax.training.engines.cuda_graph import TunedEngine
from mfnas_jax.training.engines.grouped import GroupedEngine
from mfnas_jax.training.engines.jitted import JittedEngine, example_batch
from mfnas_jax.training.recipes import RECIPES
from mfnas_jax.training.step import TEMPERATURE, Task, loss

RECIPE = replace(RECIPES["quick"], batch_size=16, group=16, precision="float32")
NORMALISE = Normalisation((120.3, 90.0, 140.7), (60.0, 50.0, 70.0))
TASK = Task(staged(Design(1, (Stage(8, 1, "plain", "max"),)), (8, 8, 3), 3), RECIPE, NORMALISE, 3)


def test_the_loss_is_the_divergence_from_the_teacher_weighted_by_class():
    ours, theirs = np.random.default_rng(0).normal(0, 3, (2, 12, 3)).astype(np.float32)
    labels, weights = np.arange(12) % 3, (0.5, 0.5, 2.0)
    chances = (special.softmax(x / TEMPERATURE, axis=1) for x in (theirs, ours))
    each = TEMPERATURE**2 * special.rel_entr(*chances).sum(axis=1)
    found = loss(replace(RECIPE, class_weights=weights), [ours], labels, theirs)
    assert float(found) == pytest.approx(np.mean(each * np.take(weights, labels)), rel=1e-5)


def test_the_teacher_answers_for_the_augmented_images_that_the_student_sees():
    batch = example_batch(TASK)
    teacher = SimpleNamespace(logits=lambda state, images: images)
    student = SimpleNamespace(step=lambda state, given, rate: (given, rate))
    given, _ = Distiller(TASK, student, teacher, None).step(None, batch, 0.1)
    seen = augment(RECIPE, NORMALISE, jnp.asarray(given.images), given.draws)
    assert np.abs(seen - NORMALISE(batch.images)).mean() > 0.5
    shown = NORMALISE(given.teacher_logits.reshape(batch.images.shape))
    np.testing.assert_allclose(shown, seen, atol=0.51 / min(NORMALISE.std))


@pytest.mark.slow
@pytest.mark.parametrize("form", [GroupedEngine, JittedEngine, TunedEngine])
def test_every_engine_learns_the_teachers_answers_and_not_the_labels(form):
    device = jax.devices()[0]
    placing = {JittedEngine: ([device], jnp.float32), TunedEngine: (device, jnp.float32)}
    engine, batch = form(TASK, *placing.get(form, ())), example_batch(TASK)
    teacher = SimpleNamespace(logits=lambda state, images: np.tile([0, 1, 3], (len(images), 1)))
    distiller = Distiller(TASK, engine, teacher, None)
    state = distiller.place(TASK.initial_state(0))
    for _ in range(100):
        state, _ = distiller.step(state, batch, 0.05)
    logits = np.asarray(engine.logits(state, batch.images))
    assert 2 not in batch.labels
    np.testing.assert_allclose((logits - logits[:, :1]).mean(axis=0), [0, 1, 3], atol=0.3)


def planned(problem, most_params, epochs):
    """With the time for so many epochs of the default network."""
    default = default_design(problem, Limits(problem, AutoConfig(max_params=most_params)), math.inf)
    speed = guessed_seconds(problem, default)
    clock = Clock(epochs * speed * len(problem.learning))
    bare = Plan(genotype_of(default), speed, 0, 0, training_end=clock.seconds)
    return planning.with_teacher(bare, problem, clock)


def test_there_is_a_teacher_only_where_a_much_larger_network_can_be_trained(stripes):
    problem = open_problem(AutoConfig(), stripes(500, 32))
    wanted = planning.wanted_epochs(len(problem.learning))
    assert not planned(problem, 10_000, 2 * wanted).teacher
    assert not planned(problem, None, 100 * wanted).teacher
    for times in (10, 1000):
        plan = planned(problem, 10_000, times * wanted)
        assert 38_000 < problem.work(design_of(plan.teacher)).params <= 160_000
        epochs = plan.teacher_seconds / plan.teacher_seconds_an_image / len(problem.learning)
        assert plan.teacher_seconds <= plan.training_end / 3 and wanted <= epochs < 5 * wanted


@pytest.mark.parametrize("distil", [None, False])
def test_a_teacher_is_planned_unless_it_is_turned_off(stripes, monkeypatch, distil):
    config = AutoConfig(max_params=10_000, distil=distil)
    problem = open_problem(config, stripes(500, 32))
    monkeypatch.setattr(planning, "build_engine", lambda task, say: None)
    monkeypatch.setattr(planning, "_time_steps", lambda *given: guessed_seconds(*given[:2]))
    plan, _ = planning.make_plan(problem, Limits(problem, config), Clock(36_000), print)
    assert bool(plan.teacher) == (distil is None)


def test_a_teacher_that_had_no_time_is_not_used(stripes, monkeypatch, tmp_path):
    problem, batches, lines = open_problem(AutoConfig(), stripes(100, 32)), [], []
    plan = planned(problem, 10_000, 10_000)
    engine = SimpleNamespace(
        place=lambda state: state,
        fetch=lambda state: state,
        step=lambda state, batch, rate: (batches.append(batch) or state, 0.0),
    )
    monkeypatch.setattr(training, "MOST_EPOCHS", 3)
    monkeypatch.setattr(training, "engine_ahead", lambda task, say: None)
    progress = Progress(tmp_path, Clock(plan.training_end, plan.training_end), Record(plan))
    progress.save()
    trainings = training.LongTrainings(
        problem, progress, Augmentation(True, "all"), 0, lines.append
    )
    trained, _ = trainings.run(plan.default, lambda genotype: engine)
    assert "is not used" in lines[0] and not progress.record.teacher_epochs
    assert trained.epochs > 0 and all(batch.teacher_logits is None for batch in batches)


@pytest.mark.slow
def test_a_run_resumes_in_its_teachers_training_and_in_its_own(stripes, monkeypatch, capsys):
    images, labels = stripes(400, 8)
    np.savez("images.npz", train_x=images, train_y=labels)
    words = ["--data", "images.npz", "--minutes", "30", "--max-params", "1500", "--out", "run"]
    words += ["--flip", "--no-search"]
    monkeypatch.setattr(planning, "_TEACHER_ANYWAY", 0)
    monkeypatch.setattr(training, "_LEAST_TAUGHT", 0.02)
    begun = []

    def stopped_halfway(task, stepper, split, start, deadline, epochs, seed, report=None):
        ended = timed.train_until(task, stepper, split, start, deadline, start.epochs + 15, seed)
        if report:
            begun.append((isinstance(stepper, Distiller), start.share))
            if not start.share:
                report(ended._replace(share=0.5))
                raise KeyboardInterrupt
        return ended

    monkeypatch.setattr(training, "train_until", stopped_halfway)
    for status in (130, 130, 0):
        assert main(words) == status
        assert np.mean(np.array(mf.load_model("run").predict(images)) == labels) > 0.9
    assert begun == [(False, 0), (False, 0.5), (True, 0), (True, 0.5)]
    out, err = capsys.readouterr()
    result = json.loads(Path("run/result.json").read_text())
    assert result["params"] <= 1500 < result["teacher"]["params"] / 3
    assert result["teacher"]["epochs"] == pytest.approx(30) and result["test_accuracy"] > 0.9
    assert f"teacher of {result['teacher']['params']:,}" in err and "Teacher" in out
    assert main([*words, "--no-distil"]) == 2
