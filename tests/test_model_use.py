"""`predict`, `evaluate` and `export`."""

import csv
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from image_sets import write_images
from PIL import Image
from test_device_space import EVERY_PART

import mfnas_jax as mf
from mfnas_jax import evaluate, export, predict, train
from mfnas_jax.data.scales import Scale
from mfnas_jax.exporting import export_model
from mfnas_jax.exporting.onnx_graph import to_onnx
from mfnas_jax.models.blueprints import Skeleton, blueprint
from mfnas_jax.models.layout import network_layout
from mfnas_jax.models.stages import staged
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


def test_predict_names_every_damaged_file_or_skips_them(trained, stripes, refused, capsys):
    write_images("d", *stripes(4))
    for name in ("d/a/0.png", "d/b/3.png"):
        Path(name).write_text("junk")
    assert "d/a/0.png, d/b/3.png" in refused(predict.main, trained, "d")
    assert predict.main([trained, "d", "--skip-damaged"]) == 0
    out, err = capsys.readouterr()
    assert [line.split("\t")[:2] for line in out.splitlines()] == [
        ["d/a/2.png", NAMES[0]],
        ["d/b/1.png", NAMES[1]],
    ]
    assert "d/a/0.png, d/b/3.png" in err


def test_a_model_keeps_its_scale_its_axes_and_its_labels_type(stripes):
    x, y = stripes(80)
    standardised, labels = ((x - x.mean()) / x.std()).transpose(0, 3, 1, 2), y * 7 + 3
    mf.fit("resnet", (standardised, labels), cells=3, channels=4, batch_size=16, epochs=15, out="m")
    model = mf.load_model("m")
    assert model.predict(standardised) == labels.tolist()
    dim = np.stack([standardised[0] / 8, standardised[1]])
    np.testing.assert_allclose(model.probabilities(dim[:1])[0], model.probabilities(dim)[0], 1e-5)
    with pytest.raises(mf.InputError, match="give both in the same units"):
        model.predict(x * 1.0)


def test_a_home_folder_is_understood_everywhere(trained, stripes, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    write_images("home/d", *stripes(2))
    mf.load_model(trained).save("~/m")
    Path("home/c.toml").write_text('csv = "~/p.csv"')
    assert predict.main(["~/m", "~/d", "--config", "~/c.toml"]) == 0
    assert mf.load_model("~/m").predict(["~/d/b/1.png"]) == [1]
    export_model(mf.load_model("~/m"), "~/e", ["onnx"])
    assert Path("home/p.csv").exists() and Path("home/e/model.onnx").exists()
    assert not Path("~").exists()


@pytest.mark.parametrize("exported_before", [False, True])
@pytest.mark.parametrize("name", ["model.onnx", "model.json"])
def test_export_replaces_only_what_it_wrote(trained, refused, name, exported_before):
    flags, mine = [trained, "--format", "onnx", "--out", "e"], Path("e", name)
    Path("e").mkdir()
    if exported_before:
        model = mf.load_model(trained)
        other = Model(replace(model.description, mean=(0,) * 3), model.weights, model.network)
        export_model(other, "e", ["onnx"])
        assert export.main(flags) == 0
    mine.write_text('{"mine": "mfnas-jax"}')
    before = {file: file.read_bytes() for file in Path("e").iterdir()}
    assert str(mine) in refused(export.main, *flags)
    assert before == {file: file.read_bytes() for file in Path("e").iterdir()}


def test_saving_does_not_replace_another_npz(trained):
    np.savez("model.npz", mine=1)
    with pytest.raises(mf.InputError, match="not a model"):
        mf.load_model(trained).save(".")
    assert np.load("model.npz")["mine"] == 1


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
    facts = json.loads(Path("e/model.json").read_text())
    assert (facts["jax_version"], facts["image_dtype"]) == (jax.__version__, "uint8")
    assert b"StableHLO_v1.13.0" in Path("e/model.stablehlo").read_bytes()
    images = stripes(5)[0]
    for found in run_exports("e", images):
        np.testing.assert_allclose(found, mf.load_model(trained).probabilities(images), atol=1e-5)


def test_onnx_counts_pixels_in_integers(trained):
    """In bfloat16, as OpenVINO computes by default, a range of 375 floats has 376."""
    graph = onnx.shape_inference.infer_shapes(
        onnx.load_from_string(to_onnx(mf.load_model(trained)))
    ).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    counted = [types[node.output[0]] for node in graph.node if node.op_type in ("Range", "Abs")]
    assert counted == [onnx.TensorProto.INT64] * 4


CELL = "|nor_conv_3x3~0|+|none~0|avg_pool_3x3~1|+|skip_connect~0|none~1|nor_conv_1x1~2|"


@pytest.mark.parametrize(
    ("genotype", "shape", "share", "scale"),
    [
        (
            PRESETS["mfnas"],
            (15, 15, 3),
            None,
            Scale((-2, 0, 9), (2, 1, 99), "float32", False, False),
        ),
        (CELL, (13, 18, 1), 0.875, Scale((100,), (4180,), "uint16", False)),
        pytest.param(CELL, (13, 18, 1), 1.0, None, marks=pytest.mark.slow),
    ],
)
def test_exports_predict_as_the_model_does_at_any_image_size(genotype, shape, share, scale):
    skeleton, generator = Skeleton(4, 4, 3, shape), np.random.default_rng(0)
    network = blueprint(mf.parse_genotype(str(genotype)), skeleton)
    layout = network_layout(network)
    params, stats = layout.initial(0)
    weights = layout.named(1.5 * params, stats + 0.2 * generator.random(len(stats), np.float32))
    about = Description(
        str(genotype), skeleton, tuple("abc"), (99,) * shape[2], (20,) * shape[2], 1.0
    )
    model = Model(replace(about, centre_share=share, scale=scale), weights, network)
    export_model(model, "e")
    for size in (shape[:2], (61, 40), (9, 11)):
        coarse = generator.integers(256, size=(3, 3, 3, shape[2]), dtype=np.uint8)
        images = np.asarray(jax.image.resize(coarse, (3, *size, shape[2]), "nearest"))
        if scale:
            images = (images / scale.gain + scale.low).astype(scale.dtype)
        expected = model.probabilities(images)
        assert np.ptp(expected, axis=0).max() > 0.02
        for found in run_exports("e", images):  # Pillow rounds once more while it resizes
            np.testing.assert_allclose(
                found, expected, atol=1e-5 if size == shape[:2] and share != 0.875 else 3e-3
            )


def test_evaluate_repeats_the_end_of_train_and_takes_new_images(stripes, capsys, refused):
    x, y = stripes(60)
    x[::7] = x[::7].transpose(0, 2, 1, 3)  # so that some answers are wrong
    write_images("d", x, y)
    small = ["--cells", "3", "--channels", "4", "--batch-size", "16", "--epochs", "15"]
    assert train.main(["--genotype", "resnet", "--data", "d", "--out", "m", *small]) == 0
    ending, model = capsys.readouterr().out, mf.load_model("m")
    shutil.copytree("d", "moved")
    for flags in [], ["--data", "moved"]:
        assert evaluate.main(["m", *flags]) == 0
        assert ending.startswith(capsys.readouterr().out) and "Recall" in ending
    assert mf.evaluate_model(model, "d") == model.test and model.test.images == 12

    new = stripes(9)[0]
    write_images("one class", new, [1] * 9, "aB")
    assert evaluate.main(["m", "--data", "one class", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)["test"]
    assert scores["recall"] == [None, model.predict(new).count("b") / 9] and scores["accuracy"] < 1
    write_images("other", new, [0] * 9, "z")
    assert "class 'z'" in refused(evaluate.main, "m", "--data", "other")


def in_both_runtimes(path, images):
    sys.modules["openvino_telemetry"] = None  # or importing it would report to its makers
    import openvino

    yield openvino.compile_model(path, "CPU")(images)[0]
    yield onnxruntime.InferenceSession(path).run(None, {"images": images})[0]


def test_int8_is_calibrated_and_both_onnx_files_run_in_openvino(trained, stripes, capsys, refused):
    assert "give them as data" in refused(export.main, trained, "--format", "onnx-int8")
    x, y = stripes(80)
    np.savez("d.npz", x=x, y=y, class_names=NAMES)
    flags = ["--format", "onnx", "onnx-int8", "--data", "d.npz", "--out", "e"]
    assert export.main([trained, *flags]) == 0
    size = Path("e/model.int8.onnx").stat().st_size
    assert f"{size:,}" in (row := capsys.readouterr().out.splitlines()[-1]) and "100.00%" in row
    graph = onnx.load("e/model.int8.onnx").graph
    kernels = [tensor for tensor in graph.initializer if len(tensor.dims) == 4]
    in_float = [tensor.dims for tensor in kernels if tensor.data_type != onnx.TensorProto.INT8]
    assert len(kernels) == 9 and in_float == [[4, 3, 3, 3]]  # the stem alone
    expected = mf.load_model(trained).probabilities(x[:6])
    for path in "e/model.onnx", "e/model.int8.onnx":
        for found in in_both_runtimes(path, x[:6]):
            np.testing.assert_allclose(found, expected, atol=0.03)


@pytest.mark.slow
def test_a_network_of_many_narrow_layers_has_8_bit_weights_alone(stripes):
    cell, skeleton, (x, y) = PRESETS["mfnas"], Skeleton(35, 4, 2, (12, 12, 3)), stripes(16)
    layout = network_layout(network := blueprint(cell, skeleton))
    params, stats = layout.initial(0)
    weights = layout.named(params, stats + np.random.default_rng(0).random(len(stats), "f") / 5)
    about = Description(str(cell), skeleton, ("0", "1"), (99,) * 3, (20,) * 3, None)
    model = Model(about, weights, network)
    whole, small, _ = export_model(model, "e", ["onnx", "onnx-int8"], (x, y))
    assert small.stat().st_size < 0.35 * whole.stat().st_size
    assert len(params) > 100_000
    assert "QuantizeLinear" not in {node.op_type for node in onnx.load(small).graph.node}
    (expected,) = onnxruntime.InferenceSession(whole).run(None, {"images": x})
    for found in in_both_runtimes(small, x):
        assert np.abs(found - expected).max() < 0.2 * np.abs(expected - 0.5).max()


IN_PYTORCH = """
import importlib, sys, numpy as np, torch
sys.modules["mfnas_jax"] = sys.modules["jax"] = None
for name in sys.argv[1:]:
    module = importlib.import_module(f"{name}.model")
    x = module.prepare(np.load(f"{name}/images.npy"))
    np.save(f"{name}/logits.npy", module.load()(x).detach().numpy())
    tuned = module.load(num_classes=7).train()
    tuned(x).square().sum().backward()
    assert tuned(x).shape == (len(x), 7) and next(tuned.parameters()).grad.abs().sum() > 0
"""


def test_the_pytorch_module_gives_the_same_logits_without_this_package(python):
    pytest.importorskip("torch", reason="needs PyTorch; see docs/development.md")
    shape, generator, expected = (15, 18, 3), np.random.default_rng(0), {}
    skeleton = Skeleton(4, 4, 3, shape)
    nasnet = str(PRESETS["mfnas"]).replace("sep_conv_3x3", "conv_7x1_1x7", 5)
    networks = {
        "nb201": blueprint(mf.parse_genotype(CELL), skeleton),
        "darts": blueprint(mf.parse_genotype(nasnet), skeleton),
        "device": staged(EVERY_PART, shape, 3),
    }
    for name, network in networks.items():
        layout, scale = (
            network_layout(network),
            Scale((-2, 0, 9), (2, 1, 99), "float32", False, False),
        )
        params, stats = layout.initial(0)
        weights = layout.named(1.5 * params, stats + 0.2 * generator.random(len(stats), np.float32))
        names = 'a"""', "{{ b }}\n", "c'"
        about = Description(nasnet, skeleton, names, (99, 90, 80), (20, 30, 40), None)
        about = replace(about, mirrored=name == "device", scale=scale if name == "nb201" else None)
        model = Model(about, weights, network)
        export_model(model, name, ["pytorch", "onnx"])
        images = generator.integers(256, size=(3, *shape), dtype=np.uint8)
        images = (images / scale.gain + scale.low).astype("f") if about.scale else images
        np.save(f"{name}/images.npy", images)
        session = onnxruntime.InferenceSession(f"{name}/model.onnx")
        expected[name] = np.log(model.probabilities(images))
        np.testing.assert_allclose(
            np.log(session.run(None, {"images": images})[0]), expected[name], atol=1e-4
        )
    python("-c", IN_PYTORCH, *networks)
    for name, wanted in expected.items():
        assert np.ptp(wanted, axis=0).max() > 1e-3
        found = jax.nn.log_softmax(np.load(f"{name}/logits.npy"))
        np.testing.assert_allclose(found, wanted, atol=1e-4)
