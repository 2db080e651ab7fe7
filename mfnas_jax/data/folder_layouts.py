"""Tell which folders are splits and which are classes, or say what is unclear."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from mfnas_jax._support.archives import is_file
from mfnas_jax.data.listings import holds_images, loose_images, subfolders, unwrap
from mfnas_jax.data.names import SPLITS, SplitName, listing, split_named
from mfnas_jax.errors import InputError

ANNOTATIONS = "val_annotations.txt"
"""Tiny ImageNet's labels for its flat `val/images/`: a file's name, a tab, and its class."""

_FILLERS = {"set", "data", "dataset", "images", "imgs", "split", "seg"}

Classes = dict[str, Path]


class Layout(NamedTuple):
    splits: dict[SplitName, Classes | Path]  # each one's class folders, or its annotations
    remarks: list[str]


def simplified(name: str) -> str:
    """A class's name without the differences that creep in between splits."""
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())


def class_numbers(class_names: Sequence[str]) -> Callable[[str], int | None]:
    """A class's number from its name, or from a spelling that fits no other class."""
    exact, near = {name: number for number, name in enumerate(class_names)}, {}
    for name, number in exact.items():
        near[simplified(name)] = None if simplified(name) in near else number
    return lambda name: exact.get(name, near.get(simplified(name)))


def _plain_split(name: str) -> SplitName | None:
    """The split that a name stands for and nothing else, as `test_data` does, not `test_tube`."""
    split, rest = split_named(name)
    return split if all(word in _FILLERS or word.isdigit() for word in rest) else None


def _holds_classes(folder: Path) -> bool:
    """A folder called "train" may also be a class: then it holds images rather than classes."""
    return len(subfolders(folder)) > bool(loose_images(folder))


def _split_folders(root: Path) -> dict[SplitName, Path]:
    """Nothing, unless one of the folders is a training split."""
    inside, found = subfolders(root), {}

    def doubt(name: str) -> tuple[bool, ...]:
        """Least for a folder of classes whose name is a split's and no more."""
        return not _holds_classes(inside[name]), not _plain_split(name), bool(split_named(name)[1])

    for split in SPLITS:
        named = [name for name in inside if split_named(name)[0] == split]
        if named := [name for name in named if split != "train" or _holds_classes(inside[name])]:
            least = min(map(doubt, named))
            found[split] = [name for name in named if doubt(name) == least]
    if "train" not in found or (len(found) == 1 and not _plain_split(found["train"][0])):
        return {}
    for names in found.values():
        if len(names) > 1 and _holds_classes(inside[names[0]]):
            raise InputError(
                f"{root} has both {names[0]} and {names[1]}; keep one train, val and test folder"
            )
    return {split: inside[names[0]] for split, names in found.items()}


def _classes_in(folder: Path, remarks: list[str]) -> Classes:
    inner = unwrap(folder)
    for place in dict.fromkeys((folder, inner)):
        if count := loose_images(place):
            remarks.append(f"Not used from {place}: {count:,} images outside the class folders")
    return subfolders(inner)


def _splits_first(root: Path, folders: dict[SplitName, Path]) -> Layout:
    layout = Layout({}, [])
    layout.splits["train"] = train = _classes_in(folders["train"], layout.remarks)
    _refuse_splits_as_classes(train)
    known = set(map(simplified, train))

    def shares_classes(folder: Path) -> bool:
        return not known.isdisjoint(map(simplified, subfolders(unwrap(folder))))

    for split, folder in folders.items():
        if split == "train" or not holds_images(folder):
            continue
        if is_file(folder / ANNOTATIONS) and not shares_classes(folder):
            layout.splits[split] = folder / ANNOTATIONS
        elif shares_classes(folder) or len(subfolders(unwrap(folder))) > 1:
            layout.splits[split] = _classes_in(folder, layout.remarks)
        elif split == "valid":
            raise InputError(
                f"{folder} has no class folders, so its images have no labels; sort them into "
                f"folders like those of {folders['train'].name}/, or move {folder.name}/ away"
            )
        else:  # a contest withholds its test labels
            layout.remarks.append(f"Not used: {folder} has no class folders, and so no labels")
    for folder in subfolders(root).values():
        if folder in folders.values() or not holds_images(folder):
            continue
        if shares_classes(folder) and "test" not in layout.splits:
            raise InputError(
                f"{folder} has the classes of {folders['train'].name}/, but its name does not say "
                "which split it is; name it val or test, or move it away"
            )
        layout.remarks.append(f"Not used: {folder} is not the train, val or test folder")
    return layout


def _classes_first(classes: Classes) -> dict[SplitName, Classes | Path]:
    """The splits of `cat/train`, `cat/test`, `dog/train` and so on; nothing for other layouts."""
    splits: dict[SplitName, Classes] = {}
    for name, folder in classes.items():
        inside = subfolders(folder)
        named = {_plain_split(inner): path for inner, path in inside.items()}
        if "train" not in named or None in named or len(named) < len(inside):
            return {}
        if loose_images(folder) or not loose_images(named["train"]):
            return {}
        for split, path in named.items():
            splits.setdefault(split or "train", {})[name] = path
    return {**splits}


def _refuse_splits_as_classes(classes: Classes) -> None:
    for name, folder in classes.items():
        # A class may be called "train" or "test_tube", but hardly "test" or "val_images".
        if _plain_split(name) in ("valid", "test"):
            if "train" in map(_plain_split, classes) and _holds_classes(folder):
                raise InputError(
                    f"{folder} is a split inside a split; move it up beside the others"
                )
            if _holds_classes(folder):
                raise InputError(f"{folder.parent} has {name}/ but no train/ folder beside it")
            raise InputError(
                f"{folder} is named like a split but has no class folders; sort its images by "
                "class, or rename it if it is a class"
            )
        inner = {_plain_split(other) for other in subfolders(unwrap(folder))}
        if "train" in inner and inner & {"valid", "test"}:
            raise InputError(
                f"{folder} would be a class, but has split folders of its own; give the folder "
                "that holds train/ and test/"
            )


def _refuse_repeated_classes(root: Path, classes: Classes) -> None:
    """Folders that hold the same folders may be splits, sites or batches, rather than classes."""
    inner = {name: subfolders(unwrap(folder)) for name, folder in classes.items()}
    counts = Counter(name for names in inner.values() for name in set(map(simplified, names)))
    repeated = [name for name, count in counts.items() if count > max(len(classes) / 2, 1)]
    if len(repeated) > 1:
        holders = [name for name in classes if repeated[0] in map(simplified, inner[name])]
        raise InputError(
            f"in {root}, each of {listing(holders)} holds {listing(sorted(repeated))}, so "
            "the classes are unclear; if the outer folders are splits, name them train and test, "
            "and if they are the classes, move them into a folder named train"
        )


def find_layout(given: Path) -> Layout:
    root = unwrap(given)
    if folders := _split_folders(root):
        return _splits_first(root, folders)
    remarks: list[str] = []
    classes = _classes_in(given, remarks)
    if splits := _classes_first(classes):
        return Layout(splits, remarks)
    _refuse_splits_as_classes(classes)
    if _plain_split(root.name) != "train":
        _refuse_repeated_classes(root, classes)
    return Layout({"train": classes}, remarks)
