"""`python -m mfnas_jax.predict`"""

from dataclasses import MISSING, dataclass
from pathlib import Path

import numpy as np

from mfnas_jax._support.display import percent, printable, say
from mfnas_jax._support.flags import command
from mfnas_jax._support.folders import write_csv
from mfnas_jax._support.settings import Count, setting
from mfnas_jax.data.listings import image_files
from mfnas_jax.data.sources import UnreadableError
from mfnas_jax.errors import InputError
from mfnas_jax.training.model import Model


@dataclass(frozen=True)
class PredictConfig:
    """Classify images with a trained model."""

    model: str = setting(MISSING, "the folder that `auto` or `train` wrote")
    images: tuple[str, ...] = setting(MISSING, "image files, and folders to look through")
    top: Count = setting(1, "classes to show for each image")
    csv: str | None = setting(None, "write every class's probability to this file instead")
    skip_damaged: bool = setting(False, "go on without the files that cannot be read")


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


def _classify(model: Model, files: list[Path], skip: bool) -> tuple[list[Path], np.ndarray]:
    try:
        return files, model.probabilities(files)
    except UnreadableError as error:
        sound = [file for file in files if str(file) not in error.causes]
        if not (skip and sound):
            advice = "--skip-damaged goes on without them" if sound else ""
            raise UnreadableError(error.causes, advice) from None
        say(f"Damaged, and skipped: {error.listing}")
        return sound, model.probabilities(sound)


def run(config: PredictConfig) -> None:
    model, files = Model.load(config.model), _files(config.images)
    if config.csv and Path(config.csv).suffix.lower() not in (".csv", ".txt"):
        raise InputError(
            f"csv would overwrite or create {config.csv}; give a name that ends in .csv"
        )
    names, (files, probabilities) = model.class_names, _classify(model, files, config.skip_damaged)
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
