"""Read a search back from its folder, finished or not."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mfnas_jax._support import folders
from mfnas_jax._support.npz import read_array
from mfnas_jax.errors import InputError, one_line
from mfnas_jax.runs.journal import read_journal
from mfnas_jax.runs.results import Best, Result, TableRank, Trial, leader
from mfnas_jax.runs.strategies import STRATEGIES, Strategy
from mfnas_jax.spaces.records import from_record


def traits(strategy: Strategy) -> dict[str, Any]:
    """What a run folder keeps of a strategy, so that it can be read without the strategy."""
    return {"supernet": strategy.supernet, "has_capacities": strategy.has_capacities or None}


def read_searched(folder: Path) -> np.ndarray | None:
    """The fingerprints of the images that a search has learned from, if the folder has them."""
    path = folder / folders.SEARCHED
    return read_array(path) if path.exists() else None


def read_search(folder: Path) -> tuple[dict[str, Any], list[Trial], Result | None]:
    """Its settings, its trials so far, and their result once one has succeeded."""
    config = folders.read_config(folder)
    if config.get("command") != "search":
        raise InputError(f"{folder} is not the folder of a search")
    ended = folders.intact_result(folder)
    try:
        if "supernet" not in config:  # format 1 knew only the stock strategies
            config |= traits(STRATEGIES[config["strategy"]])
        space, direction = from_record(config), config.get("direction", "maximize")
        by_number, _ = read_journal(folder / folders.JOURNAL, space, direction)
        trials = [by_number[number] for number in sorted(by_number)]
        if (best := leader(trials, config["supernet"])) is None:
            return config, trials, None
        if ended.get("trials") != len(trials):  # it ended once, and has gone on since
            ended = {"best": {}, "elapsed": max(trial.elapsed for trial in trials)}
        best = by_number[ended["best"].get("number", best.number)]
        result = Result(
            Best(**vars(best), test_accuracy=ended["best"].get("test_accuracy")),
            tuple(trials),
            msgspec.convert(ended.get("standing"), TableRank | None),
            folder,
            ended.get("complete", False),
            ended["elapsed"],
            config | {"format": folders.run_format(folder)},
            read_searched(folder),
        )
    except (KeyError, TypeError, msgspec.ValidationError) as error:
        raise InputError(f"the files in {folder} are damaged: {one_line(error)}") from None
    return config, trials, result
