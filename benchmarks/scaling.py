"""What a runner costs, on an objective that only sleeps.

    python benchmarks/scaling.py [ADDRESS OF A RAY CLUSTER WITH 8 CORES]

Efficiency is the time slept over the workers' wall-clock time. Optuna's threads are the yardstick:
they pay for no process, and isolate nothing.
"""

import sys
import time

import optuna
from common import machine

import mfnas_jax as mf

WORKERS, ROUNDS, SLEEP = 8, (32, 32, 16, 16), 6.0


def ours(seconds: float, candidates: tuple[int, ...], runner: dict) -> mf.Result:
    return mf.optimize(lambda genotype: time.sleep(seconds) or 0.5, candidates=candidates, **runner)


def measure(name: str, runner: dict) -> None:
    start = time.perf_counter()
    result = ours(SLEEP, ROUNDS, runner)
    whole, slept = time.perf_counter() - start, SLEEP * sum(ROUNDS) / WORKERS
    first = max(trial.elapsed for trial in result.trials[: ROUNDS[0]])
    later = max(trial.elapsed for trial in result.trials) - first
    later_slept = SLEEP * sum(ROUNDS[1:]) / WORKERS
    ends = sorted(trial.elapsed for trial in ours(0, (400,) * 4, runner).trials)
    print(
        f"{name}: {slept / whole:.1%} efficient with its start ({whole - slept:.1f} s lost), "
        f"{later_slept / later:.1%} after the first round; a trial holds its worker "
        f"{(later - later_slept) * WORKERS / sum(ROUNDS[1:]) * 1e3:.0f} ms longer than it sleeps; "
        f"instant trials finish every {(ends[-1] - ends[400]) / 1199 * 1e3:.1f} ms"
    )


if __name__ == "__main__":
    print(machine())
    print(f"{WORKERS} workers, rounds of {ROUNDS}, {SLEEP} s a trial")
    measure("processes", {"workers": WORKERS})
    for address in sys.argv[1:]:
        measure("Ray", {"ray": address})
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    start = time.perf_counter()
    optuna.create_study().optimize(lambda trial: time.sleep(SLEEP) or 0.5, 16, n_jobs=WORKERS)
    print(f"Optuna's threads: {2 * SLEEP / (time.perf_counter() - start):.1%} efficient")
