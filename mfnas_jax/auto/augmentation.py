"""How to augment: the data decides which changes are safe, and the time decides how strong."""

import math
import time
from typing import NamedTuple

import numpy as np

from mfnas_jax.auto.config import AutoConfig
from mfnas_jax.auto.problem import Marks, Problem
from mfnas_jax.auto.progress import Augmentation, Progress
from mfnas_jax.models.stages import Design
from mfnas_jax.training.evaluation import mirror, split_logits
from mfnas_jax.training.recipes import Warps
from mfnas_jax.training.step import Engine, Task
from mfnas_jax.training.timed import Snapshot, train_until

PROBE = "probe"
PROBES = 3  # as a rule; there are two to five
_LEAST_STEPS, _EPOCHS = 150, 8
_RATE_STEPS, _FEWEST_RATE_STEPS = 2800, 400  # the recipe's own rate suits the first
_PROBE_STRENGTH = 0.4
_SMALL_LOSS = 0.03  # a multiple of a loss near zero would mean nothing
_UNLIKE = 1.03  # of the loss: mirror images that raise it less are like any others
_SLOWER = 1.1  # likewise: mirroring that costs a short training less pays in a long one
_HARMFUL = 1.4  # likewise. Harmless warps also raise the loss of a short training.
_CONFUSED = math.log(2) / 2  # half of the loss of a class that cannot be told from another


def strength(epochs: float, params: int, images: int, taught: bool) -> float:
    """Warps pay once a network has the size and the epochs to learn its images by heart.

    A teacher's answers are harder to learn by heart than labels, so its student needs less.
    """
    longer, larger = math.log2(max(epochs, 1) / 30), math.log2(params / images / 2)
    return float(np.clip(0.27 + 0.11 * longer + 0.06 * larger - 0.2 * taught, 0.1, 1))


def _rate(problem: Problem, images: float) -> float:
    """The more steps a training takes, the lower its best learning rate."""
    steps = max(images / problem.recipe.batch_size, _FEWEST_RATE_STEPS)
    return float(problem.recipe.learning_rate * (_RATE_STEPS / steps) ** 0.25)


def augmented(
    problem: Problem,
    design: Design,
    chosen: Augmentation,
    epochs: float,
    images: int,
    taught: bool = False,
) -> Task:
    """The task of a training of about that many epochs."""
    amount = strength(epochs, problem.work(design).params, images, taught)
    rate = _rate(problem, epochs * images)
    return problem.task(
        design, flip=chosen.flip, warps=chosen.warps, strength=amount, learning_rate=rate
    )


def probe_epochs(problem: Problem) -> float:
    return max(_EPOCHS, _LEAST_STEPS * problem.recipe.batch_size / len(problem.train))


class _Probe(NamedTuple):
    marks: Marks
    snapshot: Snapshot


def _worse(marks: Marks, reference: Marks, factor: float) -> bool:
    return marks.loss > factor * (reference.loss + _SMALL_LOSS) and reference.beats(marks, 2)


def mirroring_pays(marks: Marks, plain: Marks, labels: np.ndarray) -> bool:
    """From short trainings with and without it. There is more to learn with it, so it may trail.

    A small loss over all images can hide two classes that are each other's mirror image.
    """

    def confused(label: int) -> bool:
        own, before = (m._replace(losses=m.losses[labels == label]) for m in (marks, plain))
        return own.loss > before.loss + _CONFUSED and before.beats(own, 2)

    if marks.loss <= plain.loss:
        return True
    return marks.loss <= _SLOWER * plain.loss and not any(map(confused, np.unique(labels)))


def find_augmentation(
    problem: Problem, design: Design, engine: Engine, progress: Progress, config: AutoConfig
) -> tuple[Augmentation, str]:
    """Short trainings of one network, judged on the validation images; and the finding in words.

    If a network that never saw a mirror image classifies them as well as the originals, they come
    from the same distribution. If not, mirroring may still help, so it is tried.
    """
    probes: dict[Augmentation, _Probe] = {}
    flip, seed, rate = config.flip, config.seed, _rate(problem, 0)

    def probe(flip: bool, warps: Warps) -> Marks:
        if (setting := Augmentation(flip, warps)) not in probes:
            task = problem.task(
                design, flip=flip, warps=warps, strength=_PROBE_STRENGTH, learning_rate=rate
            )
            deadline = time.monotonic() + progress.record.plan.probe_seconds
            start, epochs = Snapshot(task.initial_state(seed)), probe_epochs(problem)
            trained = train_until(task, engine, problem.train, start, deadline, epochs, seed)
            marks = problem.marks(problem.logits(engine, trained.state, problem.valid, False))
            progress.offer(problem.model(design, trained.state), marks)
            probes[setting] = _Probe(marks, trained)
        return probes[setting].marks

    plain, why = probe(False, "none"), "as you asked"
    if flip is None:
        state, size = probes[Augmentation(False, "none")].snapshot.state, problem.recipe.batch_size
        mirrored = problem.marks(split_logits(engine, state, problem.valid, size, [mirror]))
        alike = not _worse(mirrored, plain, _UNLIKE)
        flip = alike or mirroring_pays(probe(True, "none"), plain, problem.valid.labels)
        why = (
            f"a short training scored {plain.score:.1%}, and {mirrored.score:.1%} on mirror images"
        )
    tried: tuple[Warps, ...] = "all", "sideways"
    warps: Warps = next((w for w in tried if not _worse(probe(flip, w), plain, _HARMFUL)), "none")
    chosen = Augmentation(flip, warps)
    progress.keep(PROBE, probes.get(chosen, probes[Augmentation(False, "none")]).snapshot)
    return chosen, why


def in_words(chosen: Augmentation) -> str:
    warps = {
        "all": "shifts and warps",
        "sideways": "sideways shifts only, since other warps did harm",
        "none": "no shifts or warps, since they did harm",
    }
    return f"{'mirroring' if chosen.flip else 'no mirroring'}; {warps[chosen.warps]}"
