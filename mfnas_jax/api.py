"""Searches from Python."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mfnas_jax.errors import InputError
from mfnas_jax.reporting.console import watch
from mfnas_jax.runs.config import SearchConfig
from mfnas_jax.runs.execution import execute
from mfnas_jax.runs.plans import Plan, plan_objective, plan_table
from mfnas_jax.runs.results import Result
from mfnas_jax.settings import load_settings
from mfnas_jax.spaces import Space


def optimize(
    objective: Callable[..., float],
    space: str | Space | None = None,
    *,
    verbose: bool = False,
    **settings: Any,
) -> Result:
    """Find the genotype that maximises `objective(genotype)` or `objective(genotype, epochs)`.

    The objective returns a reward in [0, 1]. If it raises or returns NaN, that trial fails and the
    search goes on. `settings` are those of the `search` command; only `out` writes to disk.

    >>> result = optimize(lambda genotype: genotype.ops.count("nor_conv_3x3") / 6, budget=20)
    >>> len(result.trials)
    20
    """
    return _run(plan_objective(_config(space, settings), objective), verbose)


def run_search(
    space: str | Space | None = None, *, verbose: bool = False, **settings: Any
) -> Result:
    """The `search` command as a function. Only `out` writes to disk."""
    return _run(plan_table(_config(space, settings)), verbose)


def _config(space: str | Space | None, settings: dict[str, Any]) -> SearchConfig:
    if isinstance(space, Space):
        if settings.keys() & {"ops", "nodes"}:
            raise InputError("a space object already fixes ops and nodes")
        settings = {"space": space.name, "ops": space.ops, "nodes": space.nodes, **settings}
    elif space is not None:
        settings = {"space": space, **settings}
    return load_settings(SearchConfig, settings)


def _run(plan: Plan, verbose: bool) -> Result:
    folder = Path(plan.config.out) if plan.config.out else None
    return execute(plan, folder, watch if verbose else None)
