import json
import math
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import mfnas_jax as mf
from mfnas_jax import search, train
from mfnas_jax.data.datasets import open_dataset
from mfnas_jax.evaluators import training as evaluator
from mfnas_jax.training import final, trainer
from mfnas_jax.training.augment import DRAWS, Normalisation, augment
from mfnas_jax.training.engines import segmented
from mfnas_jax.training.evaluation import split_logits
from mfnas_jax.training.metrics import share_correct
from mfnas_jax.training.recipes import RECIPES

SMALL = {"cells": 3, "channels": 4, "batch_size": 16}
FLAGS = ["--cells", "3", "--channels", "4", "--batch-size", "16"]
slow = partial(pytest.param, marks=pytest.mark.slow)


def test_learning_rate_schedules():
    cosine, steps, linear = (
        RECIPES[name] for name in ("search", "imagenet-darts", "imagenet-pdarts")
    )
    assert [cosine.rate(e, 50) for e in (0, 25, 50)] == pytest.approx([0.025, 0.013, 0.001])
    assert steps.rate(2, 250) == pytest.approx(0.1 * 0.97**2)
    expected = [0.1, 0.5, 0.5 * 240 / 245, 0.5 / 245, 0.5 * 5 / 1225, 0.5 / 1225]
    assert [linear.rate(e, 250) for e in (0, 4, 5, 244, 245, 249)] == pytest.approx(expected)


def test_augmentation_against_numpy():
    generator, normalise = np.random.default_rng(0), Normalisation((100.0,), (50.0,))
    images = generator.integers(256, size=(40, 32, 16, 1), dtype=np.uint8)
    draws = generator.random((40, DRAWS), np.float32)
    found = augment(RECIPES["cifar"], normalise, images, draws)
    for image, (flip, down, across, row, column, *_), result in zip(
        images, draws, found, strict=True
    ):
        padded = np.pad(image[:, ::-1] if flip < 0.5 else image, ((4, 4), (2, 2), (0, 0)))
        expected = (padded[int(down * 9) :, int(across * 5) :][:32, :16] - 100.0) / 50
        row, column = int(row * 32), int(column * 16)
        expected[max(row - 8, 0) : row + 8, max(column - 4, 0) : column + 4] = 0
        np.testing.assert_allclose(result, expected, atol=1e-6)


def test_colour_jitter_is_centred_on_no_change(stripes):
    images, normalise = stripes(2)[0], Normalisation((0.0,) * 3, (1.0,) * 3)
    draws = np.full((2, DRAWS), 0.5, np.float32)
    draws[1, 5] = 0  # the darkest
    same, darker = augment(RECIPES["imagenet-darts"], normalise, images, draws)
    np.testing.assert_allclose(same, images[0], atol=0.01)
    np.testing.assert_allclose(darker, 0.6 * images[1], atol=0.01)


def test_evaluation_counts_each_image_once(stripes):
    class FirstPixel:
        def place(self, state):
            return state

        def logits(self, state, images):
            return np.eye(2)[images[:, 0, 0, 0]]

    x, y = stripes(11)
    x[:, 0, 0, 0] = np.where(np.arange(11) < 3, y, 1 - y)
    dataset = open_dataset((x, y), None, 0)
    logits = split_logits(FirstPixel(), None, dataset.split(dataset.learning, 1.0), 8)
    assert share_correct(logits, y) == 3 / 11


@pytest.mark.parametrize(
    ("genotype", "shape", "settings"),
    [
        ("resnet", (12, 3), {}),
        ("resnet", (12, 5), {"precision": "bfloat16"}),
        ("resnet", (24, 3), {"recipe": "imagenet-darts", "image_size": 12, "auxiliary": 0}),
        slow("resnet", (13, 1), {"batch_size": 256}),  # more than there are images
        slow("mfnas", (12, 3), {"cutout": 0}),
    ],
)
def test_a_network_learns_stripes(stripes, genotype, shape, settings):
    model = mf.fit(genotype, stripes(80, *shape), epochs=15, **SMALL | settings)
    assert model.test_accuracy >= 0.9


@pytest.mark.parametrize("space", ["nb201", slow("darts")])
def test_a_search_promotes_from_checkpoints_and_never_reads_the_test_split(
    stripes, space, monkeypatch
):
    x, y = stripes(64)
    np.savez("d.npz", train_x=x, train_y=y, test_x=np.array([None]), test_y=np.array([None]))
    epochs_run, kept = [], []

    def counting(task, split, seed, epoch, epochs, hosts, batches=trainer.epoch_batches):
        epochs_run.append((epoch, epochs))
        kept.append(len(list(Path("run/checkpoints").iterdir())))
        return batches(task, split, seed, epoch, epochs)

    monkeypatch.setattr(trainer, "epoch_batches", counting)
    schedule = {"candidates": (4, 3), "epochs": (2, 3)}
    result = mf.run_search(space, data="d.npz", out="run", **schedule, **SMALL)
    assert epochs_run == [(0, 2), (1, 2)] * 4 + [(2, 3)] + [(0, 3), (1, 3), (2, 3)] * 2
    assert max(kept) == 2 and not Path("run/checkpoints").exists()
    assert {trial.status for trial in result.trials} == {"ok"}
    assert result.best.valid_accuracy > 0.6 and result.best.test_accuracy is None


def test_diverging_and_oversized_candidates_fail_alone(stripes, monkeypatch):
    def sabotage(task, say, build=evaluator.build_engine):
        built.append(task)
        with monkeypatch.context() as patch:
            if len(built) == 1:
                patch.setattr(segmented, "memory_limit", lambda: 1000)
            return build(
                replace(task, recipe=replace(task.recipe, weight_decay=1e30))
                if len(built) == 2
                else task
            )

    built = []
    for module in ("evaluators.training", "training.engines.choice"):
        monkeypatch.setattr(f"mfnas_jax.{module}.build_engine", sabotage)
    trials = mf.run_search(data=stripes(80), candidates=3, epochs=2, **SMALL).trials
    assert "GiB" in trials[0].error and "diverged" in trials[1].error and trials[2].status == "ok"


def test_a_full_disk_stops_the_search_and_blames_no_candidate(stripes, monkeypatch):
    def full(*args, **kwargs):
        raise ValueError("RESOURCE_EXHAUSTED: No space left on device")

    settings = {"data": stripes(80), "candidates": 2, "epochs": 1, "out": "run", **SMALL}
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
        patch.setattr("orbax.checkpoint.CheckpointManager.save", full)
        mf.run_search(**settings)
    assert [trial.status for trial in mf.run_search(**settings).trials] == ["ok", "ok"]


def test_train_takes_its_cell_and_data_from_a_search(stripes, capsys, refused, monkeypatch):
    x, y = stripes(80)
    np.savez("d.npz", x=x, y=y)
    assert (
        search.main(["--data", "d.npz", "--candidates", "2", "--epochs", "1", "--out", "s", *FLAGS])
        == 0
    )
    out, err = capsys.readouterr()
    assert "epoch 1/1" in err and "left" in err
    flags = [*out.split("mfnas_jax.train")[1].split(), "--epochs", "2", "--out", "t"]
    assert train.main(flags) == 0
    found, trained = (json.loads(Path(name, "result.json").read_text()) for name in "st")
    assert trained["genotype"] == found["best"]["genotype"]
    assert (trained["test_images"], trained["params"]) == (16, found["best"]["params"])
    first = capsys.readouterr().out
    monkeypatch.setattr(
        final, "train", lambda *_: pytest.fail("a finished model was trained again")
    )
    Path("t/result.json").write_text('{"format": 2}')
    assert train.main(flags) == 0 and capsys.readouterr() == (first, "")
    assert json.loads(Path("t/result.json").read_text()) == trained
    assert "epochs was 2, now 3" in refused(train.main, *flags, "--epochs", 3)
    assert "the search saw" in refused(train.main, "--genotype", "s", "--test-fraction", 0.5)
    np.savez("d.npz", x=x[::-1], y=y)
    assert "data_content" in refused(train.main, *flags)


def test_a_dry_run_needs_no_data(capsys):
    assert train.main(["--genotype", "darts_v2", "--data", "imagenet2012", "--dry-run"]) == 0
    assert json.loads(capsys.readouterr().out)["params"] == 4_718_752
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "genotype is needed"),
        ("--genotype resnt", "did you mean 'resnet'"),
        ("--genotype runs/gone", "no such file or folder"),
        ("--genotype |conv~0|", "unknown operation"),
        ("--genotype resnet --data ./gone", "no such file or folder"),
        ("--genotype resnet --cells 2", "cells"),
        ("--genotype resnet --recipe cifer", "did you mean 'cifar'"),
    ],
)
def test_bad_training_input(flags, cause, refused):
    assert cause in refused(train.main, *flags.split())


TWO_DEVICES = """
import jax, numpy as np
from dataclasses import replace
from mfnas_jax.models.blueprints import Skeleton, blueprint
from mfnas_jax.training.recipes import RECIPES
from mfnas_jax.spaces import parse_genotype
from mfnas_jax.training.augment import DRAWS, Normalisation
from mfnas_jax.training.engines.choice import build_engine
from mfnas_jax.training.step import Batch, Task
from mfnas_jax.training.engines.jitted import JittedEngine

links = [("dil_conv_3x3", 0), ("avg_pool_3x3", 1)]
genotype = parse_genotype(f"Genotype({links}, [2], {links}, [2])")
task = Task(
    blueprint(genotype, Skeleton(3, 4, 3, (8, 8, 3))),
    replace(RECIPES["cifar"], batch_size=8, auxiliary=0),
    Normalisation((120,) * 3, (60,) * 3),
)
random = np.random.default_rng(0)
images = random.integers(100, size=(8, 8, 8, 3), dtype="u1")
images[4:] += 150  # the devices' halves have very different statistics
scales = np.float32(random.random((8, task.layout.drop_paths)) < 0.8)
labels = random.integers(3, size=8, dtype="i4")
batch = Batch(images, labels, random.random((8, DRAWS), "f"), scales)
ends = []
for engine in (JittedEngine(task, jax.devices()[:1], np.float32), build_engine(task)):
    state, _ = engine.step(engine.place(task.initial_state(0)), batch, 0.1)
    ends.append([*engine.fetch(state), np.reshape(engine.logits(state, images), (8, 3))])
assert len(state.params.sharding.device_set) == 2
for one, two in zip(*ends):
    np.testing.assert_allclose(two, one, atol=1e-5, rtol=1e-4)

import mfnas_jax as mf
model = mf.fit(genotype, (images, np.arange(8) // 4), cells=3, channels=4, epochs=2, auxiliary=0)
assert len(model.predict(images[:3])) == 3
"""


def test_two_devices_make_the_update_of_one(python):
    python("-c", TWO_DEVICES, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")


@pytest.mark.parametrize("kills", [2, slow(8)])
def test_kill_9_loses_at_most_an_epoch_and_changes_nothing(stripes, kills):
    x, y = stripes(400)
    np.savez("d.npz", x=x, y=y)
    epochs = 6 * kills
    flags = ["--genotype", "resnet", "--data", "d.npz", "--epochs", str(epochs), *FLAGS]

    def saved():
        return max(
            (int(p.name) for p in Path("cut/checkpoints").glob("*") if p.name.isdigit()), default=0
        )

    def writing():
        return any(Path("cut/checkpoints").glob("*tmp*"))

    for kill in range(kills):
        target, deadline = saved() + 2, time.monotonic() + 300
        command = [sys.executable, "-m", "mfnas_jax.train", *flags, "--out", "cut"]
        with subprocess.Popen(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}) as process:
            while saved() < target or writing() != kill % 2:
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.001)
            process.send_signal(signal.SIGKILL)
        assert saved() >= target
    assert train.main([*flags, "--out", "cut"]) == train.main([*flags, "--out", "whole"]) == 0
    np.testing.assert_equal(mf.load_model("cut").weights, mf.load_model("whole").weights)
    losses = json.loads(Path("cut/result.json").read_text())["losses"]
    assert len(losses) == epochs and all(map(math.isfinite, losses))


def test_a_rare_class_is_found_and_reported(stripes, capsys):
    """A faint mark on one image in twenty, which unweighted training leaves unlearned."""
    x, y = stripes(400)[0] // 2, np.arange(400) % 20 == 0
    x[y, :, :, 0] += 10
    np.savez("d.npz", x=x, y=y, class_names=["sound", "defect"])
    flags = ["--genotype", "resnet", "--data", "d.npz", "--epochs", "5", "--out", "m", *FLAGS]
    assert train.main([*flags, "--learning-rate", "0.02"]) == 0
    (out, err), scores = capsys.readouterr(), mf.load_model("m").test
    assert scores.recall[1] >= 0.75 and scores.balanced_accuracy >= 0.8
    assert "Classes: sound, defect" in err and "uneven" in err
    for told in ("95% interval", "Majority class 95.00%", f"defect {scores.recall[1]:.2%}"):
        assert told in out
