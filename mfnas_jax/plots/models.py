"""Pictures of a trained model: what it confuses, its worst mistakes, and its size."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter

from mfnas_jax._support.display import printable
from mfnas_jax.plots.canvas import Picture, as_text

_MOST_CLASSES, _COLUMNS, _LONGEST_NAME = 20, 6, 16


def _label(name: str) -> str:
    short = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
    return as_text(printable(short))


def confusion_matrix(entries: Sequence[Sequence[int]], names: Sequence[str]) -> Picture:
    """Each entry is a class, an answer and a count. Of many classes it shows the most confused."""
    labels, answers, counts = np.array(entries).T
    wrong = counts * (labels != answers)
    trouble = sum(np.bincount(side, wrong, len(names)) for side in (labels, answers))
    shown = np.sort(np.argsort(-np.asarray(trouble), kind="stable")[:_MOST_CLASSES])
    matrix = ((labels == shown[:, None]) * counts) @ (answers[:, None] == shown)
    shares = matrix / np.bincount(labels, counts, len(names))[shown, None].clip(1)
    side = 2.6 + 0.25 * len(shown)
    axes = (picture := Picture(side, side)).subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(matrix):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, matrix[row, column], ha="center", va="center", size=7, c=colour)
    ticks = [_label(names[number]) for number in shown]
    axes.set_xticks(range(len(shown)), ticks, rotation=60, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(shown)), ticks)
    axes.set(xlabel="the model's answer", ylabel="the true class")
    if len(shown) < len(names):
        axes.set_title(f"The {len(shown)} most confused of {len(names):,} classes")
    return picture


def worst_mistakes(
    images: np.ndarray, mistakes: Sequence[Mapping[str, Any]], names: Sequence[str]
) -> Picture:
    """Test images as the network saw them, each with its class and the wrong answer."""
    rows = math.ceil(len(mistakes) / _COLUMNS)
    picture = Picture(1.3 * _COLUMNS, 1.7 * rows)
    picture.set_layout_engine("none")  # it would take longer than the drawing
    for number, (image, mistake) in enumerate(zip(images, mistakes, strict=False)):
        row, column = divmod(number, _COLUMNS)
        box = (column + 0.05) / _COLUMNS, 1 - (row + 0.97) / rows, 0.9 / _COLUMNS, 0.7 / rows
        axes = picture.add_axes(box)
        axes.imshow(image if image.shape[2] == 3 else image[..., 0], "gray", vmin=0, vmax=255)
        label, answer = (_label(names[mistake[key]]) for key in ("label", "answer"))
        axes.set_title(f"{label}\nsaid {answer}, {mistake['chance']:.0%}", size=7)
        axes.set_axis_off()
    return picture


def accuracy_against_size(groups: Mapping[str, Sequence[Mapping[str, Any]]]) -> Picture:
    """Each group's networks have a `score`, `params` and `macs`."""
    picture = Picture(7.4, 3.6)
    panels = picture.subplots(1, 2, sharey=True)
    for axes, measure, title in zip(
        panels, ("params", "macs"), ("parameters", "MACs"), strict=True
    ):
        for (name, networks), marker in zip(groups.items(), "*osD", strict=False):
            points = [(n[measure], 100 * n["score"]) for n in networks if n["score"] is not None]
            if points:
                axes.plot(*zip(*points, strict=True), marker, label=name, alpha=0.8)
        axes.set(xlabel=title, xlim=(0, 1.1 * axes.get_xlim()[1]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("accuracy (%)")
    picture.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return picture
