"""Epochs of training, and evaluation."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from mfnas_jax.data.splits import Split
from mfnas_jax.errors import SearchError
from mfnas_jax.models.layers import Norm
from mfnas_jax.recipes import Recipe
from mfnas_jax.training.augment import DRAWS
from mfnas_jax.training.checkpoints import Checkpoints
from mfnas_jax.training.step import Batch, Engine, Task, TrainState

OnStep = Callable[[float, float | None], None]
"""Told the epochs done so far and, at the end of an epoch, its mean loss."""

_STEPS_AHEAD = 8


class DivergedError(SearchError):
    pass


def fit_batch(recipe: Recipe, images: int) -> Recipe:
    """The recipe, with its batch no larger than the training set."""
    return replace(recipe, batch_size=min(recipe.batch_size, images))


def epoch_batches(task: Task, split: Split, seed: int, epoch: int, epochs: int) -> Iterator[Batch]:
    """Every image once, in an order drawn from the seed and the epoch.

    The last batch is filled from the start of the order, so that all have one shape.
    """
    generator, size = np.random.default_rng([seed, epoch]), task.recipe.batch_size
    order = np.resize(generator.permutation(len(split)), (math.ceil(len(split) / size), size))
    keep = np.float32(1 - task.recipe.drop_path * epoch / epochs)
    for positions, images in zip(order, split.batches(order, (seed, epoch)), strict=True):
        draws, scales = generator.random((size, DRAWS), np.float32), None
        if task.recipe.drop_path:
            scales = (generator.random((size, task.layout.drop_paths), np.float32) < keep) / keep
        yield Batch(images, split.labels[positions], draws, scales)


def train(
    task: Task, engine: Engine, split: Split, epochs: int, seed: int, folder: Path, on_step: OnStep
) -> tuple[TrainState, list[float]]:
    """Train until `epochs` are done, from the checkpoint in `folder` if there is one.

    Returns the state to evaluate, on the host, and each epoch's mean loss.
    """
    steps = math.ceil(len(split) / task.recipe.batch_size)
    with Checkpoints(folder) as checkpoints:
        saved, losses = checkpoints.restore() or (task.initial_state(seed), [])
        state = engine.place(saved)
        on_step(len(losses), None)
        for epoch in range(len(losses), epochs):
            rate, values = task.recipe.rate(epoch, epochs), []
            for batch in epoch_batches(task, split, seed, epoch, epochs):
                state, value = engine.step(state, batch, rate)
                values.append(value)
                # Waiting for an older step keeps the device busy and the queue short.
                if len(values) > _STEPS_AHEAD and np.isnan(np.asarray(values[-_STEPS_AHEAD])).any():
                    break
                on_step(epoch + len(values) / steps, None)
            saved = engine.fetch(state)
            losses.append(float(np.mean(jax.device_get(values))))
            if not all(np.isfinite(x).all() for x in (losses[-1], saved.params, saved.stats)):
                raise DivergedError(
                    f"training diverged in epoch {epoch + 1}; lower the learning rate"
                )
            checkpoints.save(saved, losses)
            on_step(epoch + 1, losses[-1])
    return _without_initial_stats(task, saved, steps * len(losses)), losses


def _without_initial_stats(task: Task, state: TrainState, steps: int) -> TrainState:
    """Take the arbitrary starting values out of the running statistics.

    After 10 steps they are still a third of the average: a short training would score at chance.
    """
    _, initial = task.layout.initial(0)
    share = Norm.momentum**steps
    stats = (state.stats - share * initial) / (1 - share)
    return state._replace(stats=np.where(initial == 1, np.maximum(stats, 0), stats))
