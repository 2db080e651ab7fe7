"""The searches of a comparison, from the strategies that the user lists."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mfnas_jax.comparison.config import ON_A_TABLE, ON_IMAGES, CompareConfig
from mfnas_jax.controllers import Controller
from mfnas_jax.errors import InputError
from mfnas_jax.names import strategy_of
from mfnas_jax.runs.config import SearchConfig, SearchSettings
from mfnas_jax.runs.schedule import ONE_SHOT_EPOCHS, round_epochs
from mfnas_jax.runs.searches import Search
from mfnas_jax.runs.strategies import Strategy
from mfnas_jax.search_requests import Objects, search_of, space_and_table
from mfnas_jax.tables import Table


def listed(given: Any) -> list[Any]:
    one = isinstance(given, str | Controller) or not hasattr(given, "__iter__")
    return [given] if one else list(given)


def _labelled(config: CompareConfig, own: Objects, on_images: bool) -> dict[str, Any]:
    given = config.strategies if own.strategies is None else own.strategies
    given = (ON_IMAGES if on_images else ON_A_TABLE) if given is None else given
    if isinstance(given, Mapping):
        labelled = {str(label): entry for label, entry in given.items()}
    else:
        labelled = {}
        for number, entry in enumerate(listed(given), 1):
            label = entry if isinstance(entry, str) else strategy_of(entry).name
            if label in labelled and isinstance(entry, str):
                raise InputError("list each strategy once")
            labelled[f"{label} {number}" if label in labelled else label] = entry
    if not labelled:
        raise InputError("list at least one strategy")
    return labelled


def _entry(entry: Any) -> tuple[Strategy, dict[str, Any]]:
    """Its strategy, and the settings that `+shared` and `@` stand for."""
    if not isinstance(entry, str):
        return strategy_of(entry), {}
    name, at, epsilons = entry.replace("+shared", "", 1).partition("@")
    values: dict[str, Any] = {"shared_weights": "+shared" in entry}
    if at:
        parts = epsilons.split(",")
        if not all(p.replace(".", "", 1).isdecimal() and float(p) <= 1 for p in parts):
            raise InputError(f"an epsilon after @ must be from 0 to 1, unlike in {entry!r}")
        values["epsilons"] = tuple(map(float, parts))
    return strategy_of(name), values


def _settings(config: CompareConfig, strategy: Strategy, own: dict[str, Any]) -> SearchConfig:
    values: dict[str, Any] = config.shared_with(SearchSettings) | {"out": None}
    if strategy.supernet:
        values |= dict.fromkeys(
            ("budget", "budget_epochs", "candidates", "parallel", *strategy.ignores)
        )
    if own.get("shared_weights"):
        values["budget_epochs"] = None
    search = SearchConfig(**values | own)
    if not (search.shared_weights or strategy.supernet):
        return search
    # The supernet's epochs, divided evenly among a controller's rounds.
    rounds = 1 if strategy.supernet else len(round_epochs(search))
    total = config.supernet_epochs or ONE_SHOT_EPOCHS
    epochs = tuple(-(-total * (i + 1) // rounds) for i in range(rounds))
    return replace(search, workers=None, epochs=epochs)


def searches_of(
    config: CompareConfig, own: Objects, table: Any, on_images: bool
) -> tuple[dict[str, Search], Table | None]:
    """Each strategy's search, by its label. On images, the table only looks the picks up."""
    reading = replace(config, metric=None) if on_images else config
    space, domain, read = space_and_table(reading, own, table)
    shared = replace(own, space=domain or space, ops=None, table=None if on_images else read)
    # The auxiliary head and drop-path are for the training of the picks.
    timed = {"max_seconds": config.seconds, "auxiliary": None, "drop_path": None}
    settled = dict.fromkeys(("ops", "nodes", "choices")) | (timed if on_images else {})
    searches = {}
    for label, entry in _labelled(config, own, on_images).items():
        strategy, values = _entry(entry)
        if not (on_images or read or own.objective) and space.defaults.table:
            return searches_of(config, own, space.defaults.table, on_images)
        settings = _settings(config, strategy, values | settled)
        searches[label] = search_of(settings, replace(shared, strategy=strategy))
        if searches[label].data is not None and not on_images:
            raise InputError(f"a comparison in the {space.name} space needs a table, or data")
    return searches, read
