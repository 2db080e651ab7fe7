"""A user's settings and objects, from a command or from Python, as one search."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

from mfnas_jax import names
from mfnas_jax._support.settings import load_settings
from mfnas_jax.controllers import Controller
from mfnas_jax.errors import InputError
from mfnas_jax.runs.config import SearchConfig, SearchSettings
from mfnas_jax.runs.searches import Search
from mfnas_jax.spaces import Domain, Space
from mfnas_jax.tables import Table

_NEVER_SETTINGS = ("objective", "limits", "measures", "callbacks")


@dataclass(frozen=True)
class Objects:
    """What only Python can give. Each stands in for the setting of its name, if there is one."""

    space: Any = None
    ops: Any = None
    strategy: Any = None
    strategies: Any = None
    table: Any = None
    data: Any = None
    start: Any = None
    objective: Any = None
    limits: Any = None
    measures: Any = None
    callbacks: Any = None
    prior: Any = None


def _is_text(value: Any) -> bool:
    many = isinstance(value, list | tuple) and value
    return all(isinstance(part, str | os.PathLike) for part in many or [value])


def split_keywords[S](cls: type[S], keywords: Mapping[str, Any]) -> tuple[S, Objects]:
    """A call's settings, checked, and its objects. A keyword that is None is left out."""
    plain = {name: value for name, value in keywords.items() if value is not None}
    own = {
        name: plain.pop(name)
        for name in (field.name for field in fields(Objects))
        if name in plain and (name in _NEVER_SETTINGS or not _is_text(plain[name]))
    }
    return load_settings(cls, plain), Objects(**own)


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def space_and_table(
    settings: SearchSettings, own: Objects, table: Any
) -> tuple[Space, Domain | None, Table | None]:
    given = _first(own.space, settings.space, names.FROM_TABLE if settings.choices else None)
    if isinstance(given, str) and given == names.FROM_TABLE:
        if table is None:
            raise InputError("this space takes its choices from a table's columns; give a table")
        read = names.table_of(table, None, settings)
        return read.space, None, read
    if settings.choices:
        raise InputError("choices names the columns that make a space, so leave space out")
    built = own.strategy.domain if isinstance(own.strategy, Controller) else None
    given = _first(given, built, table.space if isinstance(table, Table) else None, "nb201")
    space, domain = names.space_of(given, _first(own.ops, settings.ops), settings.nodes)
    return space, domain, None if table is None else names.table_of(table, space, settings)


def search_of(config: SearchConfig, own: Objects | None = None) -> Search:
    own = own or Objects()
    strategy = names.strategy_of(_first(own.strategy, config.strategy))
    data, table = _first(own.data, config.data), _first(own.table, config.table)
    sources = {"an objective": own.objective, "a table": table, "data": data}
    given = [name for name, source in sources.items() if source is not None]
    if len(given) > 1:
        unused = given[1].removeprefix("a ")
        if not (strategy.supernet or config.shared_weights):
            raise InputError(f"{unused} has no effect on a search with {given[0]}")
    space, domain, table = space_and_table(config, own, table)
    if not given:
        if strategy.supernet or config.shared_weights or space.defaults.data:
            data = space.defaults.data or "cifar10"
        elif space.defaults.table:
            table = names.table_of(space.defaults.table, space, config)
        else:
            raise InputError(f"a search of the {space.name} space needs a table, or data")
    bounds, measures = names.limits_of(config, own.limits, own.measures)
    front, function = names.front_of(config.front)
    start = _first(own.start, config.start, ())
    start = tuple(start) if isinstance(start, list | tuple | set | Iterator) else (start,)
    source = own.objective, table, data
    callbacks = names.callbacks_of(own.callbacks)
    guides = names.prior_of(_first(own.prior, config.prior)), front
    limits = domain, bounds, measures | function
    return Search(config, space, strategy, *source, *limits, start, callbacks, *guides)
