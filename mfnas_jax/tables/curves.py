"""The compact table of learning curves: a `.npz` file that `import_table` writes."""

import math
import os
import zipfile
from pathlib import Path

import numpy as np

from mfnas_jax._support.folders import FORMAT
from mfnas_jax._support.npz import FAULTS, open_npz, write_npz
from mfnas_jax._support.sheet import MAX_SCORES
from mfnas_jax.errors import InputError, one_line
from mfnas_jax.spaces import CellSpace, nb201
from mfnas_jax.tables.reader import with_standard_ops
from mfnas_jax.tables.table import Table

_SCORES = ("valid_accuracy", "test_accuracy", "train_seconds")


def write_curves(table: Table, path: Path) -> None:
    arrays = {name: getattr(table, name) for name in ("epochs", "classes", "image_size", *_SCORES)}
    cells = np.array([str(table.space.decode(arch)) for arch in table.archs], "S")
    write_npz(path, {"format": FORMAT, "genotype": cells, **arrays}, compressed=True)


def _check_size(archive: zipfile.ZipFile) -> None:
    """From the arrays' headers, before any is unpacked."""
    too_large = ValueError(f"it is over the limit of {MAX_SCORES:,} scores")
    if sum(entry.file_size for entry in archive.infolist()) > 32 * MAX_SCORES:
        raise too_large
    for entry in archive.infolist():
        with archive.open(entry) as file:
            np.lib.format.read_magic(file)
            if math.prod(np.lib.format.read_array_header_1_0(file)[0]) > MAX_SCORES:
                raise too_large


def read_curves(path: str | os.PathLike[str], space: CellSpace | None = None) -> Table:
    """Read an imported table. Cells with an operation left out of `space` are dropped."""
    space, path = space or nb201(), Path(path)
    try:
        with open_npz(path) as file:
            assert file.zip
            _check_size(file.zip)
            stored = dict(file)
        if stored["format"] > FORMAT:
            raise ValueError("it was written by a newer mfnas-jax")
        wider = with_standard_ops(space)
        archs = np.array([wider.encode(text.decode()) for text in stored["genotype"]])
        inside = (archs < len(space.ops)).all(axis=(1, 2))
        valid, test, seconds = (stored[name][inside] for name in _SCORES)
        epochs = tuple(stored["epochs"].tolist())
        classes, side = int(stored["classes"]), int(stored["image_size"])
    except (OSError, *FAULTS) as error:
        raise InputError(f"cannot read {path} as an imported table: {one_line(error)}") from None
    return Table(
        path.name, space, archs[inside], epochs, valid, test, seconds, {}, classes, side, True
    )
