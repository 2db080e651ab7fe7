import bz2
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest

import mfnas_jax as mf
from mfnas_jax import import_table, search
from mfnas_jax.tables import read_curves, read_table

SAMPLE = "nb201/NATS-tss-v1_0-3ffb9-simple"


def write_cell(content):
    Path("nats").mkdir(exist_ok=True)
    Path("nats/000000.pickle.pbz2").write_bytes(bz2.compress(pickle.dumps(content)))


@pytest.mark.parametrize("epochs", [12, 200])
@pytest.mark.parametrize("dataset", ["cifar10", "cifar100", "imagenet16-120"])
def test_the_official_sample_agrees_with_an_independent_table(shared, dataset, epochs):
    flags = [str(shared / SAMPLE), "--dataset", dataset, "--epochs", str(epochs), "--out", "t.npz"]
    assert import_table.main(flags) == 0
    ours, theirs = read_curves("t.npz"), read_table(shared / "nb201" / f"{dataset}.csv.gz")
    has_curve = dataset == "cifar10" or epochs == 12
    assert ours.epochs == (tuple(range(1, epochs + 1)) if has_curve else (200,))
    place = theirs.rows(ours.archs), theirs.column(epochs)
    assert len(ours.archs) == 3
    close = 1e-5 if epochs == 200 else 0.02  # their short runs are of one seed
    np.testing.assert_allclose(ours.valid_accuracy[:, -1], theirs.valid_accuracy[place], atol=close)
    np.testing.assert_allclose(ours.test_accuracy[:, -1], theirs.test_accuracy[place], atol=close)
    np.testing.assert_allclose(ours.train_seconds[:, -1], theirs.train_seconds[place], rtol=0.02)


def test_the_archive_serves_the_papers_schedule(shared, refused):
    with tarfile.open("nats.tar", "w") as archive:
        archive.add(shared / SAMPLE, "NATS-tss-v1_0-3ffb9-simple")
    assert import_table.main(["nats.tar"]) == 0
    result = mf.run_search(table="nats-cifar10-200.npz", candidates=(3, 1, 1, 1), promote=1)
    assert [trial.epochs for trial in result.trials] == [30, 30, 30, 60, 70, 80]
    assert result.best.test_accuracy > result.standing.final_accuracy > result.best.valid_accuracy
    assert "new file" in refused(import_table.main, "nats.tar")


def test_a_curve_with_test_images_is_never_offered(refused):
    """A synthetic cell, laid out like the 200-epoch CIFAR-100 runs."""
    scores = {f"ori-test@{e}": 99.0 for e in range(200)} | {"x-valid@199": 60.0, "x-test@199": 61.0}
    run = {"eval_acc1es": scores, "train_times": dict.fromkeys(range(200), 2.0)}
    write_cell(
        {
            "200": {
                "arch_str": str(mf.spaces.PRESETS["resnet"]),
                "all_results": {("cifar100", 777): run},
            }
        }
    )
    assert import_table.main(["nats", "--dataset", "cifar100", "--out", "t.npz"]) == 0
    best = mf.run_search(table="t.npz").best
    assert (best.valid_accuracy, best.test_accuracy, best.seconds) == (0.6, 0.61, 400)
    assert "no scores at 30 epochs; it has 200" in refused(
        search.main, "--table", "t.npz", "--epochs", 30
    )


def test_bad_sources(refused):
    write_cell({"200": print})
    assert "not plain data" in refused(import_table.main, "nats")
    write_cell({"90": {}})
    assert "not a NATS-Bench topology cell" in refused(import_table.main, "nats")
    assert "its .tar" in refused(import_table.main, "nats/000000.pickle.pbz2")
    np.savez("other.npz", x=[1])
    assert "imported table" in refused(search.main, "--table", "other.npz")
