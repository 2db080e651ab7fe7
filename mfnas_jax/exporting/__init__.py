"""Trained models as ONNX and StableHLO, with their preprocessing and class names.

Both take `images`, uint8 [batch, height, width, channels] of any size, and give `probabilities`.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from mfnas_jax.exporting.onnx_graph import to_onnx
from mfnas_jax.exporting.stablehlo import to_stablehlo
from mfnas_jax.folders import write_bytes, write_json
from mfnas_jax.training.model import Model

Format = Literal["onnx", "stablehlo"]
_WRITERS = {"onnx": to_onnx, "stablehlo": to_stablehlo}


def export_model(
    model: Model, folder: str | os.PathLike[str], formats: Iterable[Format] = ("onnx", "stablehlo")
) -> list[Path]:
    """Write `model.onnx`, `model.stablehlo` and `model.json`, and return their paths."""
    folder, about = Path(folder), model.description
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for name in formats:
        paths.append(folder / f"model.{name}")
        write_bytes(paths[-1], _WRITERS[name](model))
    facts = {"class_names": about.class_names, "image_shape": about.skeleton.image_shape}
    write_json(folder / "model.json", {**facts, "genotype": about.genotype})
    return [*paths, folder / "model.json"]
