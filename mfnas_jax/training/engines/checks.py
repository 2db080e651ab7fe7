"""What the tuned programs of a network, and of a supernet, are checked on."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mfnas_jax.training.compilation.verdict import Check, Gradients
from mfnas_jax.training.engines.cuda_graph import step_program
from mfnas_jax.training.engines.jitted import JittedEngine, example_batch
from mfnas_jax.training.step import Engine, Task
from mfnas_jax.training.supernet.jitted import JittedSupernet, TunedSupernet
from mfnas_jax.training.supernet.network import Supernet

NETWORK = "network"


def _first_step(task: Task, engine: Engine, params: np.ndarray) -> tuple[Any, Any]:
    """The first momentum is the gradient, clipped and decayed."""
    start = engine.place(task.initial_state(0)._replace(params=params))
    state, value = engine.step(start, example_batch(task), 0.0)
    return value, engine.fetch(state).momentum


def network_check(task: Task, dtype: Any, device: Any, tuned: Callable[[], Engine]) -> Check:
    """The very program that is about to train."""

    def plain(options: dict[str, Any]) -> Gradients:
        engine = JittedEngine(task, [device], dtype, evaluates=False, options=options)
        return partial(_first_step, task, engine)

    return Check(
        NETWORK,
        task.layout,
        dtype,
        device,
        lambda: step_program(task, dtype).compile_ahead(device),
        lambda: partial(_first_step, task, tuned()),
        plain,
    )


def supernet_check(task: Task, supernet: Supernet, dtype: Any, device: Any) -> Check:
    """A small one of the same operations, since a whole plain one compiles for many minutes."""
    small = supernet.smallest()
    task = replace(task, blueprint=small.blueprint)
    arch = np.resize(small.space.real_ops[::-1], small.space.shape).astype(np.int32)
    tuned = TunedSupernet(task, small, dtype, device)

    def gradients(runs: JittedSupernet) -> Gradients:
        return partial(
            runs.gradients, batch=example_batch(task), arch=None if small.mixed else arch
        )

    return Check(
        "mixture" if small.mixed else "path",
        task.layout,
        dtype,
        device,
        lambda: tuned.programs()["_backward"].compile_ahead(device),
        lambda: gradients(tuned),
        lambda options: gradients(JittedSupernet(task, small, dtype, options)),
    )
