import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mfnas_jax as mf
from mfnas_jax.data import splits
from mfnas_jax.data.datasets import open_dataset
from mfnas_jax.data.pixels import to_pixels


def write_folder(root, classes=("cat", "dog"), count=10, side=8):
    for number, name in enumerate(classes):
        Path(root, name).mkdir(parents=True)
        for i in range(count):
            Image.new("RGB", (side, side), (number, i, 0)).save(Path(root, name, f"{i}.png"))
    return Path(root)


def pixels(dataset, parts):
    split = dataset.split(parts, 1.0)
    return next(split.batches(np.arange(len(split))[None])), split.labels


def identities(dataset, parts):
    return {tuple(image[0, 0]) for image in pixels(dataset, parts)[0]}


def test_image_kinds_decode_to_the_same_picture():
    ramp = np.add.outer(np.arange(24) * 6, np.arange(24) * 3).astype(np.uint8)
    grey, exif = Image.fromarray(ramp), Image.Exif()
    exif[0x0112] = 6
    grey.save("grey.png")
    grey.convert("RGBA").save("rgba.png")
    grey.convert("P").save("palette.gif")
    grey.convert("CMYK").save("cmyk.jpg", quality=100)
    Image.fromarray(ramp.astype(np.uint16) * 257).save("deep.png")
    Image.fromarray(ramp / np.float32(255)).save("float.tif")
    grey.rotate(90).save("turned.jpg", quality=100, exif=exif)
    for file in Path().iterdir():
        for channels in (1, 3):
            decoded = to_pixels(file, (24, 24, channels))
            assert np.abs(decoded.astype(int) - ramp[..., None]).max() <= 2, file
    Image.new("RGBA", (4, 4), (9, 9, 9, 0)).save("clear.png")
    assert (to_pixels(Path("clear.png"), (4, 4, 3)) == 255).all()


def test_the_centre_is_cropped_rather_than_squashed():
    image = np.zeros((10, 30, 1), np.uint8)
    image[:, 8:22] = 200
    assert (to_pixels(image, (5, 5, 1)) == 200).all()


def test_a_folder_as_people_keep_it():
    root = write_folder("zip/photos", ("cafe\u0301", "train"))
    (root / "train" / "0.png").rename(root / "train" / "É 0.PNG")
    for stray in (
        "notes.txt",
        "train/._1.png",
        "train/Thumbs.db",
        ".git/a.png",
        "../__MACOSX/a.png",
    ):
        (root / stray).parent.mkdir(exist_ok=True)
        (root / stray).write_text("not an image")
    (root / "train" / "loop").symlink_to((root / "train").resolve())
    dataset = open_dataset("zip", None, 0)
    assert dataset.catalog.class_names == ("café", "train")
    images, labels = pixels(dataset, dataset.learning)
    assert images.shape == (20, 8, 8, 3)
    np.testing.assert_array_equal(images[:, 0, 0, 0], labels)


def test_the_real_flowers(shared):
    dataset = open_dataset(shared / "images" / "flowers", None, 0.2)
    assert len(dataset.catalog.class_names) == 5
    assert pixels(dataset, dataset.learning)[0].shape == (95, 64, 64, 3)


def test_splits_are_stratified_seeded_and_apart():
    dataset = open_dataset(write_folder("d", count=20), None, 0.2)
    test = identities(dataset, dataset.test())
    validations = []
    for seed in (0, 0, 1):
        train, valid = (identities(dataset, parts) for parts in dataset.for_search(0.25, seed))
        assert (len(train), len(valid), len(test), len(train | valid | test)) == (24, 8, 8, 40)
        assert sum(label for label, _, _ in valid) == sum(label for label, _, _ in test) == 4
        validations.append(valid)
    assert validations[0] == validations[1] != validations[2]

    moved = open_dataset(shutil.move("d", "elsewhere"), None, 0.2)
    assert identities(moved, moved.test()) == test


@pytest.mark.parametrize(
    ("names", "validates"),
    [(("Training", "Test"), 5), (("train", "val"), 5), (("train", "val", "test"), 2)],
)
def test_split_folders(names, validates):
    for name, count in zip(names, (10, 3) if len(names) == 2 else (10, 2, 3), strict=True):
        write_folder(f"d/{name}", count=count)
    dataset = open_dataset("d", None, 0.2)
    assert len(pixels(dataset, dataset.for_search(0.5, 0)[1])[1]) == 2 * validates
    assert len(pixels(dataset, dataset.test())[1]) == 6


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda root: (root / "dog/3.png").write_bytes(b"junk"), r"dog.3\.png.*damaged"),
        (lambda root: os.truncate(root / "dog/3.png", 50), r"dog.3\.png"),
        (lambda root: (root / "dog/new.HEIC").write_bytes(b"\0" * 40), r"new\.HEIC"),
        (lambda root: (root / "eel").mkdir(), "class 'eel'.*no training images"),
        (lambda root: shutil.rmtree(root / "dog"), "single class, 'cat'"),
        (lambda root: write_folder(root, ["test"]), "named like a split"),
        (lambda root: write_folder(root / "test"), "no train/ folder"),
        (lambda root: [shutil.rmtree(path) for path in root.iterdir()], "no images"),
    ],
)
def test_faults_in_a_folder_are_named_before_training(spoil, cause):
    spoil(write_folder("d"))
    with pytest.raises(mf.InputError, match=cause):
        mf.fit("resnet", "d", out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("form", "names"),
    [
        (lambda x, y: {"train_x": x, "train_y": y + 1, "class_names": ["h", "v"]}, ("h", "v")),
        (lambda x, y: {"x_train": x / 255, "y_train": y[:, None] * 7.0 + 3}, ("3", "10")),
        (
            lambda x, y: {"images": x.transpose(0, 3, 1, 2), "labels": np.array(["a", "é"])[y]},
            ("a", "é"),
        ),
        (lambda x, y: {"X": x.astype(np.uint16) * 257, "y": np.eye(2)[y]}, ("0", "1")),
    ],
)
def test_array_spellings(stripes, form, names):
    x, y = stripes(10)
    np.savez("d.npz", **form(x, y))
    for data in ("d.npz", form(x, y)):
        dataset = open_dataset(data, None, 0)
        assert dataset.catalog.class_names == names
        np.testing.assert_equal(pixels(dataset, dataset.learning), (x, y))


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        (lambda x, y: {"pictures": x}, "needs train_x.*pictures"),
        (lambda x, y: {"x": x, "y": y[1:]}, "10 images and y has 9"),
        (lambda x, y: {"x": x - 128.0, "y": y}, "before any normalisation"),
        (lambda x, y: {"x": x * np.nan, "y": y}, "nan"),
        (lambda x, y: {"x": x.reshape(10, -1), "y": y}, "height, width"),
        (lambda x, y: {"x": x, "y": y / 2}, "whole numbers"),
        (lambda x, y: {"x": x, "y": y.astype(object)}, "Python objects"),
        (lambda x, y: {"x": x, "y": y, "test_x": x, "test_y": y + 1}, "label 2 in test_y"),
    ],
)
def test_faults_in_arrays_are_named(stripes, form, cause):
    np.savez("d.npz", **form(*stripes(10)))
    with pytest.raises(mf.InputError, match=cause):
        mf.fit("resnet", "d.npz")


def test_imagenet16_files():
    data = np.random.default_rng(0).integers(256, size=(4, 768), dtype=np.uint8)
    for name in ["val_data", *(f"train_data_batch_{i}" for i in range(1, 11))]:
        Path(name).write_bytes(
            pickle.dumps({"data": data, "labels": [1, 121, 120, 999]}, protocol=2)
        )
    dataset = open_dataset(".", None, 0.2)
    images, labels = pixels(dataset, dataset.test())
    assert len(dataset.learning[0][1]) == 20 and labels.tolist() == [0, 1]
    np.testing.assert_array_equal(images[1, :, :, 1].ravel(), data[2, 256:512])
    Path("train_data_batch_2").write_bytes(pickle.dumps(print))
    with pytest.raises(mf.InputError, match="not plain data"):
        open_dataset(".", None, 0.2)


def test_streaming_gives_the_batches_that_memory_does(monkeypatch):
    dataset = open_dataset(write_folder("d"), 6, 0)
    positions = np.random.default_rng(0).permutation(20).reshape(4, 5)
    in_memory = dataset.split(dataset.learning, 1.0)
    monkeypatch.setattr(splits, "MEMORY_SHARE", 0)
    streamed = dataset.split(dataset.learning, 1.0)
    assert streamed.statistics() == in_memory.statistics()
    np.testing.assert_equal(list(streamed.batches(positions)), list(in_memory.batches(positions)))
    shutil.rmtree("d")
    with pytest.raises(mf.InputError, match="cannot read image"):
        list(streamed.batches(positions))


def test_random_crops_follow_their_seed(stripes):
    dataset = open_dataset(stripes(8, side=40), 16, 0)
    split, positions = dataset.split(dataset.learning, 0.875, random_crops=True), np.arange(8)[None]
    first, again, other = (next(split.batches(positions, (0, epoch))) for epoch in (0, 0, 1))
    assert (first == again).all() and (first != other).any()
