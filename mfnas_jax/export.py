"""`python -m mfnas_jax.export`"""

from dataclasses import MISSING, dataclass
from pathlib import Path

from mfnas_jax._support.display import aligned, percent, say
from mfnas_jax._support.flags import command
from mfnas_jax._support.settings import setting
from mfnas_jax.exporting import INT8, Format, export_images
from mfnas_jax.exporting.int8 import figures
from mfnas_jax.exporting.onnx_graph import to_onnx
from mfnas_jax.training.model import Model
from mfnas_jax.training.model_data import from_folder, open_for
from mfnas_jax.training.recipes import DataSettings


@dataclass(frozen=True, kw_only=True)
class ExportConfig(DataSettings):
    """Write a trained model in forms that run without this package.

    onnx-int8 is calibrated on the images that the model was trained on, or on --data.
    """

    model: str = setting(MISSING, "the folder that `auto` or `train` wrote")
    format: tuple[Format, ...] = setting(
        ("onnx", "stablehlo"), "what to write (default: onnx stablehlo)"
    )
    out: str | None = setting(None, "the folder to write to (default: `export` in the model's)")


def run(config: ExportConfig) -> None:
    source = Path(config.model)
    folder = Path(config.out or (source if source.is_dir() else source.parent) / "export")
    if "onnx-int8" in config.format:
        model, settings = from_folder(source, config)
        images = open_for(model, settings, settings.data) if settings.data else None
    else:
        model, images = Model.load(source), None
    for remark in images.remarks if images else ():
        say(remark)
    print(*export_images(model, folder, config.format, images), sep="\n")
    if not images:
        return
    score = "balanced test" if model.description.metric == "balanced-accuracy" else "test"
    rows = [["", "bytes", "latency", f"{score} accuracy"]]
    files = {"float32": to_onnx(model), "int8": (folder / INT8).read_bytes()}
    for name, (size, latency, accuracy) in figures(images, files).items():
        shown = "no test images" if accuracy is None else percent(accuracy)
        rows.append([name, f"{size:,}", f"{latency:.3g} ms", shown])
    print(aligned(rows))


main = command("export", ExportConfig, run)

if __name__ == "__main__":
    raise SystemExit(main())
