"""A comparison on tables as JSON, CSV and a plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator

from mfnas_jax._support import folders
from mfnas_jax.comparison.on_tables import TableEntry
from mfnas_jax.comparison.results import Comparison
from mfnas_jax.comparison.statistics import Spread
from mfnas_jax.plots.canvas import Picture, as_text


def _curve(entry: TableEntry) -> tuple[np.ndarray, np.ndarray]:
    """The costs at which every seed has a result, and the regret's spread there, [points, 3]."""
    known = ~np.isnan(entry.regrets).any(axis=0)
    return entry.costs[known], np.array([Spread.of(column) for column in entry.regrets.T[known]])


def _draw_regret(axes: Axes, entries: Sequence[TableEntry]) -> None:
    first, lines = entries[0], []
    in_seconds, scale = first.cost == "seconds", 100 if first.in_percent else 1
    for entry in entries:
        costs, spreads = _curve(entry)
        mean, _, interval = scale * spreads.T
        costs = costs / 3600 if in_seconds else costs
        lines += axes.plot(costs, mean)
        axes.fill_between(costs, np.maximum(mean - interval, 0), mean + interval, alpha=0.2)
    least = min(filter(None, (entry.regrets[:, -1].mean() for entry in entries)), default=1)
    axes.set_yscale("symlog", linthresh=0.1 if first.in_percent else least, linscale=0.5)
    if first.in_percent:
        axes.yaxis.set_major_locator(FixedLocator([0, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50]))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="simulated training hours" if in_seconds else first.cost, ylim=(0, None))
    axes.set_ylabel("validation regret (points)" if first.in_percent else "regret")
    title = f"{first.table}: mean of {len(first.regrets):,} seeds, with 95% intervals"
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend(lines, [as_text(entry.strategy) for entry in entries])


def plot_regret(comparison: Comparison[TableEntry]) -> Picture:
    tables = comparison.tables
    picture = Picture(7, 4.2 * len(tables))
    for axes, table in zip(picture.subplots(len(tables), squeeze=False)[:, 0], tables, strict=True):
        _draw_regret(axes, comparison.on(table))
    return picture


def write_summary(
    folder: Path, comparison: Comparison[Any], seeds: int, details: Sequence[Mapping[str, Any]]
) -> None:
    """`result.json`, with each entry's `details`, and `summary.csv`."""
    spreads = {comparison.label(entry): entry.spreads() for entry in comparison.entries}
    strategies = {
        label: {name: spread._asdict() for name, spread in own.items()} | dict(more)
        for (label, own), more in zip(spreads.items(), details, strict=True)
    }
    differences = [difference._asdict() for difference in comparison.differences]
    content = {"seeds": seeds, "strategies": strategies, "differences": differences}
    folders.write_json(folder / folders.RESULT, content)
    rows = [(label, name, *s) for label, own in spreads.items() for name, s in own.items()]
    folders.write_csv(folder / "summary.csv", ["strategy", "measure", *Spread._fields], rows)


def write_comparison(folder: Path, comparison: Comparison[TableEntry]) -> None:
    entries = comparison.entries
    by_seed = [{"regret_by_seed": entry.regrets[:, -1].tolist()} for entry in entries]
    write_summary(folder, comparison, len(entries[0].regrets), by_seed)
    header = ["strategy", entries[0].cost, *(f"regret_{name}" for name in Spread._fields)]
    points = [
        (comparison.label(entry), cost, *spread)
        for entry in entries
        for cost, spread in zip(*_curve(entry), strict=True)
    ]
    folders.write_csv(folder / "curves.csv", header, points)
    plot_regret(comparison).savefig(folder / "regret.png")
