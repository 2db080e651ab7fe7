"""Data sets from TensorFlow Datasets, read without TensorFlow."""

import importlib.util
import subprocess
import sys
from functools import partial
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import read_only_builder

from mfnas_jax.data.sources import Catalog, Source
from mfnas_jax.errors import InputError

# In a process of its own, because TensorFlow takes long to import and would claim the GPUs.
_PREPARE = """
import sys, tensorflow_datasets as tfds
try:
    tfds.builder(sys.argv[1], file_format="array_record").download_and_prepare()
except Exception as error:
    print(" ".join(str(error).split())[:400])
    sys.exit(1)
"""


class _Images:
    """A split's images, still encoded."""

    def __init__(self, records: Any) -> None:
        self._records = records

    def __getitem__(self, index: int) -> bytes:
        return bytes(self._records[index]["image"])


def _prepared(name: str) -> Any:
    try:
        return read_only_builder.builder_from_files(name)
    except (tfds.core.DatasetNotFoundError, ValueError):
        return None


def _prepare(name: str) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise InputError(
            f"{name!r} is not a file or folder, nor a prepared TFDS data set; preparing one needs "
            'TensorFlow once: run `pip install ".[tfds]"` in the mfnas-jax checkout'
        )
    done = subprocess.run([sys.executable, "-c", _PREPARE, name], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        cause = (done.stdout.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
        raise InputError(f"{name!r} is not a file or folder, and TFDS cannot prepare it: {cause}")


def _source(builder: Any, split: str) -> Source:
    records = builder.as_data_source(split, decoders={"image": tfds.decode.SkipDecoding()})
    parts = np.array_split(np.arange(len(records)), len(records) // 1024 + 1)
    labels = [record["label"] for part in parts for record in records.__getitems__(part.tolist())]
    name = f"{builder.info.full_name}:{split}"
    return Source(name, _Images(records), np.array(labels), lambda: name)


def open_tfds(name: str) -> Catalog:
    if _prepared(name) is None:
        _prepare(name)
    builder = _prepared(name)
    if builder is None or builder.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
        raise InputError(
            f"{name} is prepared in a format that needs TensorFlow to read; set TFDS_DATA_DIR to "
            "another folder, and it will be prepared there as array_record"
        )
    features, splits = builder.info.features, set(builder.info.splits)
    if not {"image", "label"} <= set(features.keys()) or "train" not in splits:
        raise InputError(f"the TFDS data set {name} needs a train split with an image and a label")
    if builder.name.startswith("imagenet2012"):
        splits.discard("test")  # its labels are withheld
    valid, test = (
        partial(_source, builder, split) if split in splits else None
        for split in ("validation", "test")
    )
    return Catalog(name, tuple(features["label"].names), _source(builder, "train"), valid, test)
