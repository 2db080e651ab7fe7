"""Distillation: a network learns a teacher's answers to the very images that it is shown."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax.training.augment import Normalisation, augment
from mfnas_jax.training.recipes import Recipe
from mfnas_jax.training.step import Batch, Engine, Task, TrainState


@jax.jit(static_argnums=(0, 1))
def as_shown(recipe: Recipe, normalise: Normalisation, images: Array, draws: Array) -> Array:
    """The augmented images as uint8, which is what an engine evaluates."""
    mean, std = np.array(normalise, np.float32)
    return jnp.round(augment(recipe, normalise, images, draws) * std + mean).astype(jnp.uint8)


@dataclass(frozen=True)
class Distiller:
    """Steps the `student` of a task with `teacher_outputs`. Both engines take one batch size."""

    task: Task
    student: Engine
    teacher: Engine
    teacher_state: TrainState  # placed

    def place(self, state: TrainState) -> TrainState:
        return self.student.place(state)

    def fetch(self, state: TrainState) -> TrainState:
        return self.student.fetch(state)

    def step(self, state: TrainState, batch: Batch, rate: float) -> tuple[TrainState, Array]:
        shown = as_shown(self.task.recipe, self.task.normalise, batch.images, batch.draws)
        logits = self.teacher.logits(self.teacher_state, np.asarray(shown))
        answers = np.asarray(logits, np.float32).reshape(len(shown), -1)
        return self.student.step(state, batch._replace(teacher_logits=answers), rate)
