"""The parts of a training step that do not depend on where it runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from mfnas_jax.models.layers import Blueprint
from mfnas_jax.models.layout import Layout, network_layout
from mfnas_jax.training.augment import Normalisation
from mfnas_jax.training.muon import muon_update
from mfnas_jax.training.recipes import Recipe

TEMPERATURE = 2.0
"""In distillation, both networks' logits are divided by it, so the wrong classes count too."""


class TrainState(NamedTuple):
    """Flat float32 vectors, in the order of the network's `Layout`."""

    params: Any
    stats: Any
    momentum: Any


class Batch(NamedTuple):
    images: Any  # [batch, height, width, channels] uint8
    labels: Any  # [batch]
    draws: Any  # [batch, DRAWS]
    path_scales: Any  # [batch, drop paths], or None without drop-path
    teacher_logits: Any = None  # [batch, classes], in distillation


@dataclass(frozen=True)
class Task:
    """Everything that a step is compiled for. The recipe's batch size is the actual one."""

    blueprint: Blueprint
    recipe: Recipe
    normalise: Normalisation
    teacher_outputs: int = 0  # in distillation, the number of classes

    @cached_property
    def layout(self) -> Layout:
        return network_layout(self.blueprint)

    def initial_state(self, seed: int) -> TrainState:
        params, stats = self.layout.initial(seed)
        return TrainState(params, stats, np.zeros_like(params))

    def identity(self) -> "Task":
        """Without the settings that reach a step only through its arguments."""
        recipe = replace(self.recipe, epochs=0, learning_rate=0)
        recipe = replace(recipe, drop_path=recipe.drop_path > 0)
        if recipe.strength is not None:
            recipe = replace(recipe, strength=1, warps="all", flip=True)
        return replace(self, recipe=recipe)

    def descend(
        self, state: TrainState, grads: Array, stats: Any, rate: Array, order: Any = None
    ) -> TrainState:
        """One update by the recipe's optimiser. The params are `layout`'s, taken in any `order`."""
        if self.recipe.optimizer == "sgd":
            return descend(self.recipe, state, grads, stats, rate)
        vectors = state.params, state.momentum, grads
        params, momentum = muon_update(self.layout, order, self.recipe.weight_decay, vectors, rate)
        return TrainState(params, stats, momentum)


class Stepper(Protocol):
    def place(self, state: TrainState) -> TrainState:
        """A state from the host, in the form that `step` and `logits` take."""

    def fetch(self, state: TrainState) -> TrainState:
        """The inverse of `place`."""

    def step(self, state: TrainState, batch: Any, rate: float) -> tuple[TrainState, Array]:
        """One update, and the loss before it. The old state may no longer be used."""


class Engine(Stepper, Protocol):
    """Runs a task's steps, each on a `Batch`. Building one compiles it."""

    def logits(self, state: TrainState, images: np.ndarray) -> Array:
        """Evaluate one full batch of uint8 images."""


def loss(
    recipe: Recipe, logits: Sequence[Array], labels: Array, teacher_logits: Array | None = None
) -> Array:
    """Mean cross-entropy of the main head, plus the auxiliary head's share.

    With a teacher it is the divergence from the teacher's answers, and labels only weight images.
    """

    def each(x: Array) -> Array:
        if teacher_logits is None:
            targets = jax.nn.one_hot(labels, x.shape[1])
            return optax.softmax_cross_entropy(
                x, optax.smooth_labels(targets, recipe.label_smoothing)
            )
        soft = (jax.nn.log_softmax(own / TEMPERATURE) for own in (x, teacher_logits))
        return TEMPERATURE**2 * optax.losses.kl_divergence_with_log_targets(*soft)

    # They average 1 over the training set, so no batch is rescaled.
    weights = jnp.array(recipe.class_weights)[labels] if recipe.class_weights else 1
    main, *auxiliary = ((weights * each(x)).mean() for x in logits)
    return main + recipe.auxiliary * sum(auxiliary)


def descend(
    recipe: Recipe, state: TrainState, grads: Array, stats: Array, rate: Array
) -> TrainState:
    """Clip, decay and apply momentum, in PyTorch's order."""
    optimizer = optax.chain(
        optax.clip_by_global_norm(recipe.clip) if recipe.clip else optax.identity(),
        optax.add_decayed_weights(recipe.weight_decay),
        optax.trace(0.9, nesterov=recipe.nesterov),
    )
    carried = (*optimizer.init(state.params)[:-1], optax.TraceState(state.momentum))
    updates, carried = optimizer.update(grads, carried, state.params)
    return TrainState(state.params - rate * updates, stats, carried[-1].trace)
