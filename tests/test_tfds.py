"""Real TFDS, on a small synthetic data set that it prepares locally."""

import importlib.util
import json
import os
from pathlib import Path

import pytest

from mfnas_jax import train

needs_tensorflow = pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow"), reason="needs the tfds extra"
)

BUILDER = """
import numpy as np, tensorflow_datasets as tfds
tfds.core.utils.gcs_utils._is_gcs_disabled = True

class Shades(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = tfds.features.FeaturesDict({
            "image": tfds.features.Image(shape=(8, 8, 3)),
            "label": tfds.features.ClassLabel(names=["dark", "light"]),
        })
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, manager):
        return {"train": self._generate_examples(32), "test": self._generate_examples(10)}

    def _generate_examples(self, count):
        for i in range(count):
            yield i, {"image": np.full((8, 8, 3), i + 180 * (i % 2), np.uint8), "label": i % 2}
"""
TRAIN = """
import sys
from mfnas_jax import train
flags = "--genotype resnet --data shades --cells 3 --channels 4 --epochs 8 --out run"
flags += " --batch-size 16"
assert train.main(flags.split()) == 0
assert "tensorflow" not in sys.modules
"""


@pytest.mark.slow
@needs_tensorflow
def test_a_data_set_is_prepared_apart_and_read_without_tensorflow(python, tmp_path):
    # Only the preparing process learns of the builder, as it would of one that ships with TFDS.
    Path("shades_builder.py").write_text(BUILDER)
    Path("sitecustomize.py").write_text(
        "import sys\nif 'shades' in sys.orig_argv: import shades_builder"
    )
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    python("-c", TRAIN, TFDS_DATA_DIR=str(tmp_path / "tfds"), PYTHONPATH=path)
    result = json.loads(Path("run/result.json").read_text())
    assert (result["test_accuracy"], result["test_images"]) == (1, 10)


def test_a_missing_tensorflow_is_asked_for(refused, monkeypatch, tmp_path):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *a: None if name == "tensorflow" else find(name, *a),
    )
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    assert '".[tfds]"' in refused(train.main, "--genotype", "resnet", "--data", "cifar10")
