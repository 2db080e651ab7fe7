"""`python -m mfnas_jax.predict`"""

from dataclasses import MISSING, dataclass
from pathlib import Path

import numpy as np

from mfnas_jax.data.image_folders import image_files
from mfnas_jax.display import percent, printable
from mfnas_jax.errors import InputError
from mfnas_jax.flags import command
from mfnas_jax.folders import write_csv
from mfnas_jax.settings import Count, setting
from mfnas_jax.training.model import Model


@dataclass(frozen=True)
class PredictConfig:
    """Classify images with a trained model."""

    model: str = setting(MISSING, "the folder that `train` wrote")
    images: tuple[str, ...] = setting(MISSING, "image files, and folders to look through")
    top: Count = setting(1, "classes to show for each image")
    csv: str | None = setting(None, "write every class's probability to this file instead")


def _files(names: tuple[str, ...]) -> list[Path]:
    files = []
    for path in map(Path, names):
        if not path.exists():
            raise InputError(f"no such file or folder: {path}")
        found = image_files(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no images")
        files += found
    return files


def run(config: PredictConfig) -> None:
    model, files = Model.load(config.model), _files(config.images)
    if config.csv and Path(config.csv).suffix.lower() not in (".csv", ".txt"):
        raise InputError(
            f"csv would overwrite or create {config.csv}; give a name that ends in .csv"
        )
    names, probabilities = model.class_names, model.probabilities(files)
    if config.csv:
        rows = (
            [str(file), names[row.argmax()], row.max(), *row]
            for file, row in zip(files, probabilities, strict=True)
        )
        write_csv(
            Path(config.csv), ["file", "class", "probability", *(f"p({n})" for n in names)], rows
        )
        print(f"Wrote {len(files):,} predictions to {config.csv}")
        return
    for file, row in zip(files, probabilities, strict=True):
        likeliest = np.argsort(-row, kind="stable")[: config.top]
        fields = [str(file), *(text for i in likeliest for text in (names[i], percent(row[i])))]
        print("\t".join(map(printable, fields)))


main = command("predict", PredictConfig, run)

if __name__ == "__main__":
    raise SystemExit(main())
