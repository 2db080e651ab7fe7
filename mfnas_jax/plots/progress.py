"""How a search or a training went."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from mfnas_jax._support.display import time_unit
from mfnas_jax.errors import InputError, unknown
from mfnas_jax.plots.canvas import Picture, as_text
from mfnas_jax.runs.results import Result, Trial, leader

Cost = Literal["trials", "seconds", "elapsed"]
_COSTS = {"trials": "trials", "seconds": "training time", "elapsed": "wall-clock time"}
_SIZES = {"params": "parameters", "macs": "MACs an image"}
_MOST_CURVES = 200


def _score_axes(xlabel: str, results: Iterable[Result]) -> tuple[Picture, Axes, int]:
    """With the factor that shows a reward as a percentage, or else as the score that it was."""
    trials = [trial for result in results for trial in result.trials]
    lowest = trials[0].direction == "minimize"
    other = lowest or any(trial.reward < 0 or trial.reward > 1 for trial in trials)
    picture = Picture()
    axes = picture.subplots()
    axes.set(xlabel=xlabel, ylabel="validation accuracy (%)")
    if other:
        axes.set_ylabel("score (lower is better)" if lowest else "reward")
    axes.grid(alpha=0.3)
    return picture, axes, -1 if lowest else 1 if other else 100


def _zoom(axes: Axes, scores: Sequence[float], scale: int) -> None:
    """A few cells at chance would flatten the differences between all the others."""
    low, middle, top = np.nanquantile(scores, [0.25, 0.5, 1])
    if (floor := low - 3 * (top - middle)) > np.nanmin(scores) and top > floor:
        ends = np.sign(scale) * np.array([floor, top + 0.05 * (top - floor)])
        axes.set_ylim(ends.min(), ends.max())
        hidden = int((np.asarray(scores) < floor).sum())
        axes.set_title(f"{hidden:,} worse not shown", loc="right", fontsize=8, color="#666")


def _corner(scale: int) -> Literal["upper right", "lower right"]:
    return "upper right" if scale < 0 else "lower right"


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
    picture, axes, scale = _score_axes(_COSTS[cost] + f" ({unit})" * bool(unit), named.values())
    lines = []
    for result, (trials, spent) in zip(named.values(), courses, strict=True):
        best, leading = None, []
        for trial in trials:
            best = leader([best, trial] if best else [trial], result.supernet)
            leading.append(scale * best.reward if best else np.nan)
        lines += axes.step(spent / length, leading, where="post")
        scores = [scale * trial.reward for trial in trials]
        axes.plot(spent / length, scores, ".", color=lines[-1].get_color(), alpha=0.3)
    _zoom(axes, [abs(scale) * trial.reward for trials, _ in courses for trial in trials], scale)
    axes.legend(lines, list(map(as_text, named)), loc=_corner(scale))
    return picture


def pareto_front(result: Result, measure: str = "params", *, maximize: bool = False) -> Picture:
    """A measure against the score. Each length of training has a front, the winner's first."""
    if not result.pareto(measure):
        raise InputError(f"these trials have no known {'size' if measure in _SIZES else measure}")
    xlabel = _SIZES.get(measure, as_text(measure))
    picture, axes, scale = _score_axes(xlabel, [result])
    sized = [t for t in result.trials if t.status == "ok" and t.measure(measure) is not None]

    def points(trials: Iterable[Trial]) -> np.ndarray:
        return np.array([(trial.measure(measure), scale * trial.reward) for trial in trials]).T

    lengths = sorted({trial.epochs or 0 for trial in sized}, reverse=True)
    for epochs in sorted(lengths, key=lambda epochs: epochs != result.best.epochs):
        if front := result.pareto(measure, epochs, maximize=maximize):
            own = (trial for trial in sized if (trial.epochs or 0) == epochs)
            (dots,) = axes.plot(*points(own), ".", alpha=0.3)
            label = "Pareto front" + f" at epoch {epochs}" * bool(epochs)
            axes.step(*points(front), "o-", where="post", color=dots.get_color(), label=label)
    if measure in _SIZES:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    _zoom(axes, [abs(scale) * trial.reward for trial in sized], scale)
    axes.legend(loc=_corner(scale))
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
    axes.legend(lines, list(map(as_text, named)))
    return picture
