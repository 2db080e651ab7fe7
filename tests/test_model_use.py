"""`predict` and `export`."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import mfnas_jax as mf
from mfnas_jax import export, predict
from mfnas_jax.exporting import export_model
from mfnas_jax.models.blueprints import Skeleton, blueprint
from mfnas_jax.models.layout import network_layout
from mfnas_jax.spaces import PRESETS
from mfnas_jax.training.model import Description, Model

NAMES = ["=1+1", "né"]


@pytest.fixture(scope="module")
def trained(stripes, tmp_path_factory):
    folder, (x, y) = tmp_path_factory.mktemp("model"), stripes(80)
    data = {"x": x, "y": y, "class_names": NAMES}
    mf.fit("resnet", data, cells=3, channels=4, batch_size=16, epochs=15, out=folder)
    return str(folder)


def test_predict_names_the_classes_and_writes_safe_csv(trained, stripes, capsys):
    Path("images").mkdir()
    for i, image in enumerate(stripes(4)[0]):
        Image.fromarray(image).resize((24, 24), Image.Resampling.NEAREST).save(f"images/{i}.png")
    assert predict.main([trained, "images"]) == 0
    assert [line.split("\t")[1] for line in capsys.readouterr().out.splitlines()] == NAMES * 2
    assert predict.main([trained, "images/1.png", "images/0.png", "--csv", "p.csv"]) == 0
    rows = list(csv.DictReader(Path("p.csv").read_text("utf-8-sig").splitlines()))
    assert [row["class"] for row in rows] == ["né", "'=1+1"]
    assert float(rows[0]["probability"]) == float(rows[0]["p(né)"]) > 0.5


def test_predict_names_what_is_wrong(trained, refused):
    Path("bad.jpg").write_text("junk")
    assert "bad.jpg" in refused(predict.main, trained, "bad.jpg")
    assert "gone.png" in refused(predict.main, trained, "gone.png")
    assert "no trained model" in refused(predict.main, ".", "bad.jpg")
    Path("model.npz").write_bytes(Path(trained, "model.npz").read_bytes()[:-99])
    assert "cannot read the model" in refused(export.main, ".")


def run_exports(folder, images):
    onnx.checker.check_model(Path(folder, "model.onnx"), full_check=True)
    session = onnxruntime.InferenceSession(Path(folder, "model.onnx"))
    module = jax.export.deserialize(bytearray(Path(folder, "model.stablehlo").read_bytes()))
    return session.run(["probabilities"], {"images": images})[0], module.call(images)


def test_the_export_command_keeps_the_class_names(trained, stripes):
    assert export.main([trained, "--out", "e"]) == 0
    stored = {entry.key: entry.value for entry in onnx.load("e/model.onnx").metadata_props}
    assert (
        json.loads(stored["class_names"])
        == json.loads(Path("e/model.json").read_text())["class_names"]
        == NAMES
    )
    images = stripes(5)[0]
    for found in run_exports("e", images):
        np.testing.assert_allclose(found, mf.load_model(trained).probabilities(images), atol=1e-5)


@pytest.mark.parametrize(
    ("genotype", "shape", "share"),
    [
        (PRESETS["mfnas"], (15, 15, 3), 1.0),
        (
            "|nor_conv_3x3~0|+|none~0|avg_pool_3x3~1|+|skip_connect~0|none~1|nor_conv_1x1~2|",
            (13, 18, 1),
            0.875,
        ),
    ],
)
def test_exports_predict_as_the_model_does_at_any_image_size(genotype, shape, share):
    skeleton, generator = Skeleton(4, 4, 3, shape), np.random.default_rng(0)
    layout = network_layout(blueprint(mf.parse_genotype(str(genotype)), skeleton))
    params, stats = layout.initial(0)
    weights = layout.named(1.5 * params, stats + 0.2 * generator.random(len(stats), np.float32))
    about = Description(
        str(genotype), skeleton, tuple("abc"), (99,) * shape[2], (20,) * shape[2], 1.0
    )
    model = Model(replace(about, centre_share=share), weights)
    export_model(model, "e")
    for size in (shape[:2], (61, 40), (9, 11)):
        coarse = generator.integers(256, size=(3, 3, 3, shape[2]), dtype=np.uint8)
        images = np.asarray(jax.image.resize(coarse, (3, *size, shape[2]), "nearest"))
        expected = model.probabilities(images)
        assert np.ptp(expected, axis=0).max() > 0.02
        for found in run_exports("e", images):  # Pillow rounds once more while it resizes
            np.testing.assert_allclose(
                found, expected, atol=1e-5 if (size, share) == (shape[:2], 1) else 3e-3
            )
