"""How a search or a training went."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from mfnas_jax.display import time_unit
from mfnas_jax.errors import InputError, unknown
from mfnas_jax.plots.canvas import Picture
from mfnas_jax.runs.results import Result, Trial, leader

Cost = Literal["trials", "seconds", "elapsed"]
_COSTS = {"trials": "trials", "seconds": "training time", "elapsed": "wall-clock time"}
_MOST_CURVES = 200


def _accuracy_axes(xlabel: str) -> tuple[Picture, Axes]:
    picture = Picture()
    axes = picture.subplots()
    axes.set(xlabel=xlabel, ylabel="validation accuracy (%)")
    axes.grid(alpha=0.3)
    return picture, axes


def _zoom(axes: Axes, scores: Sequence[float] | np.ndarray) -> None:
    """A few cells at chance would flatten the differences between all the others."""
    low, middle, top = np.nanquantile(scores, [0.25, 0.5, 1])
    if (floor := low - 3 * (top - middle)) > np.nanmin(scores) and top > floor:
        axes.set_ylim(floor, top + 0.05 * (top - floor))
        hidden = int((np.asarray(scores) < floor).sum())
        axes.set_title(f"{hidden:,} lower not shown", loc="right", fontsize=8, color="#666")


def _costs(result: Result, cost: Cost) -> tuple[list[Trial], np.ndarray]:
    """The trials in the order in which the cost grows, and its value at each."""
    if cost == "elapsed":
        trials = sorted(result.trials, key=lambda trial: trial.elapsed)
        return trials, np.array([trial.elapsed for trial in trials])
    if cost == "seconds" and result.seconds is None:
        raise InputError("these trials have no training times; plot them against trials")
    each = [1 if cost == "trials" else trial.seconds or 0 for trial in result.trials]
    return list(result.trials), np.cumsum(each)


def best_so_far(results: Result | Mapping[str, Result], cost: Cost | None = None) -> Picture:
    """Each trial, and the cell that the search would have returned by then.

    `cost` defaults to the seconds of training, if known and over 1. A mapping labels several.
    """
    named = results if isinstance(results, Mapping) else {"best so far": results}
    cost = cost or ("seconds" if all((r.seconds or 0) > 1 for r in named.values()) else "trials")
    if cost not in _COSTS:
        raise unknown("cost", cost, _COSTS)
    courses = [_costs(result, cost) for result in named.values()]
    unit, length = ("", 1) if cost == "trials" else time_unit(max(x[-1] for _, x in courses))
    picture, axes = _accuracy_axes(_COSTS[cost] + f" ({unit})" * bool(unit))
    lines = []
    for result, (trials, spent) in zip(named.values(), courses, strict=True):
        best, leading = None, []
        for trial in trials:
            best = leader([best, trial] if best else [trial], result.strategy)
            leading.append(100 * best.reward if best else np.nan)
        lines += axes.step(spent / length, leading, where="post")
        scores = [100 * trial.reward for trial in trials]
        axes.plot(spent / length, scores, ".", color=lines[-1].get_color(), alpha=0.3)
    _zoom(axes, [100 * trial.reward for trials, _ in courses for trial in trials])
    axes.legend(lines, [name.replace("$", r"\$") for name in named], loc="lower right")
    return picture


def pareto_front(result: Result, measure: Literal["params", "macs"] = "params") -> Picture:
    """Size against accuracy. The line joins the trials that no other matches in both."""
    if measure not in ("params", "macs"):
        raise unknown("measure", measure, ("params", "macs"))
    if not (front := result.pareto(measure)):
        raise InputError("these cells have no known size, since their operations are your own")
    picture, axes = _accuracy_axes("parameters" if measure == "params" else "MACs an image")
    sized = [t for t in result.trials if t.status == "ok" and getattr(t, measure) is not None]
    everyone, best = ([(getattr(t, measure), 100 * t.reward) for t in ts] for ts in (sized, front))
    axes.plot(*zip(*everyone, strict=True), ".", alpha=0.3, label="trials")
    axes.step(*zip(*best, strict=True), "o-", where="post", label="Pareto front")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    _zoom(axes, [score for _, score in everyone])
    axes.legend(loc="lower right")
    return picture


def learning_curves(curves: Result | Mapping[str, Sequence[float]]) -> Picture:
    """Loss by epoch: of a search's candidates, or of named lists such as `model.losses`."""
    if isinstance(curves, Result):
        longest = {str(trial.genotype): trial.losses for trial in curves.trials if trial.losses}
        won = longest.pop(str(curves.best.genotype), None)
        named, others = {"winner": won} if won else {}, list(longest.values())[-_MOST_CURVES:]
    else:
        named, others = {name: tuple(losses) for name, losses in curves.items()}, []
    if not any([*named.values(), *others]):
        raise InputError("there are no losses to plot: nothing was trained on its own here")
    picture = Picture()
    axes = picture.subplots()
    for losses in others:
        axes.plot(range(1, len(losses) + 1), losses, ".-", color="#99a", alpha=0.5, linewidth=0.8)
    lines = [axes.plot(range(1, len(each) + 1), each, ".-")[0] for each in named.values()]
    axes.set(xlabel="epoch", ylabel="training loss")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(alpha=0.3)
    axes.legend(lines, [name.replace("$", r"\$") for name in named])
    return picture
