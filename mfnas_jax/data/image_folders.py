"""Images in one folder a class, with or without train, validation and test folders."""

import hashlib
import os
import re
import unicodedata
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mfnas_jax.data.sources import Catalog, Source
from mfnas_jax.errors import InputError

_SPLIT_NAMES = {
    "train": ("train", "training", "seg_train", "train_set", "training_set"),
    "valid": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "seg_test", "test_set"),
}
# HEIC is listed although Pillow needs a plug-in for it, so that such photos are not skipped unseen.
_SUFFIXES = re.compile(
    r"\.(jpe?g|jpe|jfif|jp2|png|bmp|gif|tiff?|webp|avif|p[pgbn]m|hei[cf])$", re.I
)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir")


def _is_image(name: str) -> bool:
    return not _is_hidden(name) and bool(_SUFFIXES.search(name))


def image_files(folder: Path) -> list[Path]:
    """The images in and below a folder, in a fixed order."""

    def fail(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    found, visited = [], set()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:  # a link back up the tree
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted((name for name in folders if not _is_hidden(name)), key=_normal)
        found += [Path(parent, name) for name in sorted(names, key=_normal) if _is_image(name)]
    return found


def _normal(name: str) -> str:
    """macOS stores accents apart from their letters; other systems store them joined."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def _subfolders(folder: Path) -> dict[str, Path]:
    with os.scandir(folder) as entries:
        paths = [Path(entry) for entry in entries if entry.is_dir() and not _is_hidden(entry.name)]
    named = {_normal(path.name): path for path in paths}
    if len(named) < len(paths):
        raise InputError(f"{folder} has two folders whose names are spelled alike")
    return dict(sorted(named.items()))


def _has_images(folder: Path) -> bool:
    return any(_is_image(path.name) for path in folder.iterdir())


def _is_split(folder: Path) -> bool:
    """A folder called "train" may also be a class: then it holds images rather than classes."""
    return len(_subfolders(folder)) > _has_images(folder)


def _unwrap(folder: Path) -> Path:
    """Step into a lone folder of folders, as unpacking an archive leaves."""
    inner = list(_subfolders(folder).values())
    lone = len(inner) == 1 and _subfolders(inner[0]) and not _has_images(inner[0])
    return _unwrap(inner[0]) if lone else folder


def _source(folder: Path, class_names: Sequence[str]) -> Source:
    files, labels, names = [], [], []
    for name, path in _subfolders(_unwrap(folder)).items():
        if name not in class_names:
            raise InputError(f"class {name!r} in {folder} has no training images")
        images = image_files(path)
        files += images
        labels += [class_names.index(name)] * len(images)
        names += [_normal(name + str(image)[len(str(path)) :]).encode() for image in images]
    if not files:
        raise InputError(f"{folder} has no images in folders named after their classes")

    def digest() -> str:
        sizes = np.array([file.stat().st_size for file in files])
        return f"{zlib.crc32(sizes.data, zlib.crc32(b'/'.join(names))):08x}"

    keys = np.array([int.from_bytes(hashlib.sha256(name).digest()[:7]) for name in names])
    return Source(str(folder), files, np.array(labels), digest, keys)


def open_folder(root: Path) -> Catalog:
    name, root = root.resolve().name, _unwrap(root.absolute())  # for workers that start elsewhere
    splits: dict[str, Path] = {}
    for split, spellings in _SPLIT_NAMES.items():
        found = [p for n, p in _subfolders(root).items() if n.lower() in spellings and _is_split(p)]
        if len(found) > 1:
            raise InputError(f"{root} has both {found[0].name} and {found[1].name}; keep one")
        if found:
            splits[split] = found[0]
    if splits and "train" not in splits:
        raise InputError(f"{root} has {next(iter(splits.values())).name}/ but no train/ folder")
    train = splits.get("train", root)
    class_names = tuple(_subfolders(_unwrap(train)))
    for class_name in class_names:
        if class_name.lower() in _SPLIT_NAMES["test"] + _SPLIT_NAMES["valid"]:
            raise InputError(
                f"{train / class_name} is named like a split but has no class folders; sort its "
                "images by class, or rename it if it is a class"
            )
    valid, test = (
        partial(_source, splits[split], class_names) if split in splits else None
        for split in ("valid", "test")
    )
    return Catalog(name, class_names, _source(train, class_names), valid, test)
