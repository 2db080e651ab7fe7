"""The controller's speed, beside Optuna's TPE: `python benchmarks/controller_speed.py`."""

import resource
import subprocess
import sys
import tempfile
import time

import jax
import jax.numpy as jnp
import numpy as np
import optuna
from common import machine, median_seconds, optuna_search

import mfnas_jax as mf


def cold_command() -> None:
    times = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            command = [sys.executable, "-m", "mfnas_jax.search", "--space", "nb201"]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            times.append(time.perf_counter() - start)
    memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"cold command: {np.median(times):.1f} s, {memory:.0f} MB")


def whole_searches(searches: int = 1000) -> None:
    table = mf.tables.builtin_table("cifar10")
    controller = mf.controllers.mfnas(table.space)
    domain = controller.domain
    scores = jnp.asarray(table.valid_accuracy[table.rows(domain.archs), -1])

    def one_round(state, inputs):
        key, count = inputs
        archs, state = controller.ask(key, state, 30, count)
        rewards = scores.at[domain.index(archs)].get(mode="fill", fill_value=0)
        return controller.tell(state, archs, rewards), rewards.max()

    def search(key):
        rounds = jax.random.split(key, 4), jnp.array([30, 20, 10, 5])
        return jax.lax.scan(one_round, controller.init(key), rounds)[1].max()

    keys, run = jax.random.split(jax.random.key(0), searches), jax.jit(jax.vmap(search))
    start = time.perf_counter()
    run(keys).block_until_ready()
    first = (time.perf_counter() - start) / searches
    ours = median_seconds(lambda: run(keys), repeats=2) / searches
    seeds = iter(range(100))
    theirs = median_seconds(
        lambda: optuna_search(optuna.samplers.TPESampler(seed=next(seeds)), table, 65), repeats=9
    )
    print(
        f"a search of 65: {ours * 1e3:.1f} ms under vmap ({first * 1e3:.1f} ms with compilation), "
        f"TPE {theirs * 1e3:.0f} ms: {theirs / ours:.0f}x ({theirs / first:.0f}x)"
    )


def proposals(space: mf.spaces.Space) -> None:
    controller, key = mf.controllers.mfnas(space), jax.random.key(0)
    state, generator, times = controller.init(key), np.random.default_rng(0), {}
    for told in range(5, 651, 5):
        archs, state = controller.ask(jax.random.fold_in(key, told), state, 5)
        state = controller.tell(state, archs, generator.uniform(0.7, 0.95, 5))
        if told in (65, 650):
            times[told] = median_seconds(lambda state=state: controller.ask(key, state, 20), 30)
    shown = ", ".join(f"{seconds * 1e3:.1f} ms after {told}" for told, seconds in times.items())
    print(f"{space.name} ask of 20: {shown}")


if __name__ == "__main__":
    print(machine())
    cold_command()
    whole_searches()
    proposals(mf.spaces.nb201())
    proposals(mf.spaces.darts())
