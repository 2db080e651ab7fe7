"""Cells and their capacities."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from mfnas_jax import flow
from mfnas_jax._support.hardware import off_the_gpus
from mfnas_jax.errors import InputError
from mfnas_jax.models.blueprints import OPERATIONS, Wiring, wirings_of
from mfnas_jax.plots.canvas import Picture, as_text
from mfnas_jax.plots.choices import choice, option_capacities
from mfnas_jax.spaces import NONE, CellSpace, Choice, Genotype, Space, parse_genotype

_solve = jax.jit(flow.solve, static_argnums=0)
_TITLES = {1: [""], 2: ["normal cell", "reduction cell"]}
_LABEL: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False}


def _colours(ops: Sequence[str]) -> dict[str, Any]:
    """A built-in operation has the same colour in every picture."""
    named = [op for op in dict.fromkeys([*OPERATIONS, *ops]) if op != NONE]
    palette = [*colormaps["tab10"]([0, 1, 2, 3, 4, 5, 6, 9, 8]), *colormaps["Dark2"](range(7))]
    return {op: palette[i % len(palette)] for i, op in enumerate(named)}


def _nodes(axes: Axes, names: Sequence[str], title: str) -> None:
    for x, name in enumerate(names):
        box = {"boxstyle": "round,pad=0.45", "facecolor": "#eef2f7", "edgecolor": "#556"}
        axes.text(x, 0, name, fontsize=9, bbox=box, zorder=4, **_LABEL)
    axes.set_title(title, fontsize=10, loc="left")
    axes.set(xlim=(-0.3, len(names) - 0.7), aspect="equal")
    axes.update_datalim([(0, -0.15), (0, 0.15)])
    axes.margins(y=0.12)
    axes.autoscale_view(scalex=False)
    axes.axis("off")


def _arc(axes: Axes, source: int, target: int, rise: float, label: str, **style: Any) -> None:
    """An arrow whose middle lies `rise` above the row of nodes."""
    middle = (source + target) / 2, rise
    style |= {"arrowstyle": "-|>", "mutation_scale": 11, "shrinkA": 11, "shrinkB": 15}
    bend = f"arc3,rad={-2 * rise / (target - source)}"
    axes.add_artist(FancyArrowPatch((source, 0), (target, 0), connectionstyle=bend, **style))
    axes.update_datalim([middle])
    if label:
        box = {"boxstyle": "round,pad=0.12", "facecolor": "white", "edgecolor": "none"}
        axes.text(*middle, label, fontsize=7.5, color=style["color"], bbox=box, zorder=3, **_LABEL)


def _rise(source: int, target: int) -> float:
    """Longer edges arch further, and those of neighbouring targets on opposite sides."""
    return 0.2 * (target - source - 1) * (1 if target % 2 else -1)


def _names(inputs: int, nodes: int) -> list[str]:
    if inputs == 1:
        return ["in", *map(str, range(1, nodes - 1)), "out"]
    return ["in 0", "in 1", *map(str, range(2, nodes))]


def cell(genotype: Genotype | str) -> Picture:
    """A genotype as a graph. A node sums the edges that reach it. Choices are listed."""
    if isinstance(genotype, Choice):
        return choice(genotype)
    wirings = wirings_of(parse_genotype(genotype) if isinstance(genotype, str) else genotype)
    inputs = len(wirings)  # a space with two kinds of cell also gives each two inputs
    width = max(len(wiring.nodes) for wiring in wirings) + 2 * inputs - 1
    picture = Picture(1.55 * width, inputs * (0.42 * width + 0.2))
    colours = _colours([op for wiring in wirings for node in wiring.nodes for op, _ in node])
    panels = picture.subplots(inputs, squeeze=False)[:, 0]
    for axes, wiring, title in zip(panels, wirings, _TITLES[inputs], strict=True):
        _wiring(axes, wiring, inputs, colours, title)
    return picture


def _wiring(axes: Axes, wiring: Wiring, inputs: int, colours: dict[str, Any], title: str) -> None:
    count = inputs + len(wiring.nodes)
    for target, links in enumerate(wiring.nodes, inputs):
        for position, (op, source) in enumerate(links):
            twin = source in [at for _, at in links[:position]]
            if op != NONE:
                _arc(
                    axes, source, target, _rise(source, target) + 0.1 * twin, op, color=colours[op]
                )
    for source in wiring.outputs if inputs > 1 else ():
        _arc(axes, source, count, _rise(source, count), "", color="#99a", linestyle=":")
    _nodes(axes, _names(inputs, count) + ["concat"] * (inputs > 1), title)


def _checked(space: Space, capacities: ArrayLike | Sequence[ArrayLike], axes: int) -> np.ndarray:
    values, shape = np.asarray(capacities), (*space.shape, len(space.ops))
    if values.ndim != axes or values.shape[-3:] != shape:
        raise InputError(f"this space's capacity matrix is {list(shape)}, not {list(values.shape)}")
    return values


def _span(capacities: np.ndarray) -> tuple[float, float]:
    """Capacities crowd near 1, so the scale covers only those that a trial has set."""
    known = capacities[capacities > 0]
    low, high = (np.quantile(known, 0.1), known.max()) if known.size else (0, 1)
    return min(float(low), float(high) - 1e-6), float(high)


@off_the_gpus()
def flow_network(space: Space, capacity: ArrayLike) -> Picture:
    """Every operation of every edge, as wide as its capacity. The maximum flow is labelled."""
    values = _checked(space, capacity, 3)
    best, colours = np.asarray(_solve(space, values)), _colours(space.ops)
    low, high = _span(values)
    shares = np.clip((values - low) / (high - low), 0, 1)
    if not isinstance(space, CellSpace):
        return option_capacities(space, shares[0], best[0])
    count = space.targets[-1] + 1
    picture = Picture(1.7 * count + 1.5, space.num_cells * (0.75 * count + 0.3))
    panels = picture.subplots(space.num_cells, squeeze=False)[:, 0]
    fan = np.linspace(-1, 1, len(space.real_ops)) * min(0.02 * (len(space.real_ops) - 1), 0.07)
    for kind, (axes, title) in enumerate(zip(panels, _TITLES[space.num_cells], strict=True)):
        for edge, (source, target) in enumerate(space.edges):
            for op, offset in zip(space.real_ops, fan, strict=True):
                value, chosen = values[kind, edge, op], best[kind, edge] == op
                if not space.allowed[kind, edge, op]:
                    continue
                share = shares[kind, edge, op]
                style = {"color": colours[space.ops[op]], "linewidth": 0.4 + 2.2 * share}
                style |= {"alpha": 1 if chosen else 0.3, "linestyle": "-" if value else ":"}
                rise = 1.3 * _rise(source, target) + offset
                _arc(axes, source, target, rise, f"{value:.4f}" if chosen else "", **style)
        _nodes(axes, _names(space.num_inputs, count), title)
    ops = [space.ops[op] for op in space.real_ops]
    keys = [Line2D([], [], color=colours[op], linewidth=2) for op in ops]
    picture.legend(keys, ops, loc="outside right center", fontsize=8, frameon=False)
    return picture


def capacity_rounds(space: Space, capacities: Sequence[ArrayLike]) -> Picture:
    """The capacity matrix after each round. Grey was never tried; a dot marks a row's widest."""
    values = _checked(space, capacities, 4)[..., space.real_ops]
    kinds = [""] if space.num_cells == 1 else ["normal ", "reduce "]
    names = [as_text(name.replace("->", "\N{RIGHTWARDS ARROW}")) for name in space.names]
    rows = [kind + name for kind in kinds for name in names]
    ops, (low, high) = [space.ops[op] for op in space.real_ops], _span(values)
    picture = Picture(2.2 + len(values) * (0.3 * min(len(ops), 20) + 0.3), 1.5 + 0.22 * len(rows))
    panels = picture.subplots(1, len(values), sharey=True, squeeze=False)[0]
    shades = colormaps["viridis"].with_extremes(bad="#ddd")
    for number, (axes, matrix) in enumerate(zip(panels, values, strict=True), 1):
        flat = np.ma.masked_equal(matrix.reshape(len(rows), -1), 0)
        image = axes.imshow(flat, cmap=shades, vmin=low, vmax=high, aspect="auto")
        widest = np.nonzero((flat == flat.max(axis=1, keepdims=True)).filled(False))
        axes.scatter(*widest[::-1], s=10, color="black")
        if len(ops) <= 64:
            axes.set_xticks(range(len(ops)), ops, rotation=45, ha="right", fontsize=8)
        axes.set_yticks(range(len(rows)), rows, fontsize=8)
        axes.set_title(f"round {number}", fontsize=10)
    picture.colorbar(image, ax=panels, label="capacity", extend="min")
    return picture
