"""Arrays in `.npz` files, which are zip files and so have checksums. Nothing is unpickled."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mfnas_jax._support.folders import write_bytes
from mfnas_jax.errors import InputError

FAULTS = ValueError, LookupError, EOFError, zipfile.BadZipFile, zlib.error
"""What reading a damaged file raises."""


@contextmanager
def open_npz(path: Path) -> Iterator[np.lib.npyio.NpzFile]:
    with path.open("rb") as raw, np.lib.npyio.NpzFile(raw) as file:
        yield file


def write_npz(path: Path, arrays: Mapping[str, Any], compressed: bool = False) -> None:
    content = io.BytesIO()
    (np.savez_compressed if compressed else np.savez)(content, allow_pickle=False, **arrays)
    write_bytes(path, content.getvalue())


def write_array(path: Path, values: np.ndarray) -> None:
    write_npz(path, {"values": values})


def read_array(path: Path) -> np.ndarray:
    try:
        with open_npz(path) as file:
            return file["values"]
    except FAULTS as error:
        raise InputError(
            f"{path} is damaged ({error}); the run's own command writes it again"
        ) from None
