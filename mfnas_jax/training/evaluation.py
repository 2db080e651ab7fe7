"""Run a network over a split."""

import math

import numpy as np

from mfnas_jax.data.splits import Split
from mfnas_jax.training.step import Engine, TrainState


def split_logits(engine: Engine, state: TrainState, split: Split, batch_size: int) -> np.ndarray:
    """One row for each image. The last batch is padded, and the padding is dropped."""
    placed = engine.place(state)
    positions = np.resize(np.arange(len(split)), (math.ceil(len(split) / batch_size), batch_size))
    parts = [engine.logits(placed, images) for images in split.batches(positions)]
    return np.concatenate([np.asarray(part).reshape(batch_size, -1) for part in parts])[
        : len(split)
    ]


def accuracy(engine: Engine, state: TrainState, split: Split, batch_size: int) -> float:
    """NaN if the network's outputs have overflowed."""
    logits = split_logits(engine, state, split, batch_size)
    return (
        float(np.mean(logits.argmax(axis=1) == split.labels))
        if np.isfinite(logits).all()
        else math.nan
    )
