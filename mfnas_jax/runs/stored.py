"""Read a search back from its folder, finished or not."""

from pathlib import Path
from typing import Any

import msgspec

from mfnas_jax import folders
from mfnas_jax.errors import InputError, one_line
from mfnas_jax.runs.journal import Journal
from mfnas_jax.runs.results import Best, Result, Standing, Trial, leader


def read_search(folder: Path) -> tuple[dict[str, Any], list[Trial], Result | None]:
    """Its settings, its trials so far, and their result once one has succeeded."""
    config = folders.read_config(folder)
    if config.get("command") != "search":
        raise InputError(f"{folder} is not the folder of a search")
    ended = folders.read_json(folder / folders.RESULT) if (folder / folders.RESULT).exists() else {}
    trials = Journal(folder / folders.JOURNAL).in_order()
    try:
        if (best := leader(trials, config["strategy"])) is None:
            return config, trials, None
        if ended.get("trials") != len(trials):  # it ran out of time once, and has gone on since
            ended = {"best": {}, "elapsed": max(trial.elapsed for trial in trials)}
        result = Result(
            Best(**vars(best), test_accuracy=ended["best"].get("test_accuracy")),
            tuple(trials),
            msgspec.convert(ended.get("standing"), Standing | None),
            folder,
            ended.get("complete", False),
            ended["elapsed"],
            config["strategy"],
        )
    except (KeyError, msgspec.ValidationError) as error:
        raise InputError(f"the files in {folder} are damaged: {one_line(error)}") from None
    return config, trials, result
