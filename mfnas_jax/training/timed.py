"""Training by the clock: the rate reaches zero when the time or the epochs are used up."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from mfnas_jax.data.splits import Split
from mfnas_jax.training.step import Stepper, Task, TrainState
from mfnas_jax.training.trainer import DivergedError, epoch_batches

_STEPS_AHEAD = 8
# Warps end mild, so that BatchNorm's statistics are those of images as they will be given.
_MILD_FROM, _MILD = 0.92, 0.15
_BETWEEN_REPORTS = 1.0  # seconds


class Snapshot(NamedTuple):
    """A training at one moment, on the host."""

    state: TrainState
    share: float = 0.0  # of its schedule
    epochs: float = 0.0
    losses: tuple[float, ...] = ()  # of each epoch that it has begun


def train_until(
    task: Task,
    engine: Stepper,
    split: Split,
    start: Snapshot,
    deadline: float,
    epochs: float,
    seed: int,
    report: Callable[[Snapshot], None] = lambda snapshot: None,
) -> Snapshot:
    """Run the rest of `start`'s schedule, by `deadline` on `time.monotonic`, in at most `epochs`.

    A machine that slows down takes fewer steps, and still ends on time with an annealed network.
    """
    steps = math.ceil(len(split) / task.recipe.batch_size)
    state, share, done, losses = engine.place(start.state), start.share, start.epochs, start.losses
    began = reported = time.monotonic()
    values: list[Any] = []
    strength = task.recipe.strength and min(task.recipe.strength, _MILD)
    mild = replace(task, recipe=replace(task.recipe, strength=strength))

    def snapshot() -> Snapshot:
        saved = engine.fetch(state)
        if not np.isfinite(saved.params).all():
            raise DivergedError(f"training diverged in epoch {len(losses) + 1}")
        mean = (float(np.mean(jax.device_get(values))),) if values else ()
        return Snapshot(saved, min(share, 1), done, losses + mean)

    for epoch in itertools.count(len(losses)):
        for batch in epoch_batches(mild if share > _MILD_FROM else task, split, seed, epoch, 1):
            now = time.monotonic()
            by_clock = (now - began) / (deadline - began) if now < deadline else 1
            share = max(start.share + (1 - start.share) * by_clock, done / epochs)
            if share >= 1 - 1e-9:
                share = 1
                return snapshot()
            state, value = engine.step(state, batch, task.recipe.rate(share, 1))
            values.append(value)
            done += 1 / steps
            if len(values) > _STEPS_AHEAD:  # or the clock would not see an accelerator's queue
                jax.block_until_ready(values[-_STEPS_AHEAD])
            if now - reported > _BETWEEN_REPORTS:
                reported = now
                report(snapshot())
        losses, values = snapshot().losses, []
    raise AssertionError
