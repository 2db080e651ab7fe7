"""How busy four workers are when trials sleep for 1 to 8 s: `python benchmarks/busy_workers.py`.

It counts from the moment that the fourth trial starts to the end of the search. The `proposals`
part times `mfnas-bayes` under a budget of epochs instead.
"""

import sys
import time
import zlib
from functools import partial

import jax
import numpy as np
from common import machine, median_seconds

import mfnas_jax as mf

WORKERS = 4
SEARCHES = (
    {"strategy": "mfnas-bayes", "budget": 60, "parallel": WORKERS},
    {"strategy": "mfnas-bayes", "budget_epochs": 600, "epochs": (12, 200)},
    {"strategy": "mfnas-bayes", "budget_epochs": 600},
    {"strategy": "asha", "budget_epochs": 600},
    {"strategy": "mfnas", "parallel": WORKERS},
    {"strategy": "mfnas"},
)


def sleeper(genotype, epochs: int) -> float:
    time.sleep(1 + 7 * zlib.crc32(f"{genotype} {epochs}".encode()) / 2**32)
    return str(genotype).count("conv") / 7 + zlib.crc32(str(genotype).encode()) / 2**32 / 7


def busy(settings: dict) -> None:
    trials = mf.optimize(sleeper, workers=WORKERS, **settings).trials
    ends = np.array([trial.elapsed for trial in trials])
    starts = ends - [trial.seconds for trial in trials]
    begun = np.sort(starts)[WORKERS - 1]
    share = (ends - np.maximum(starts, begun)).clip(0).sum() / WORKERS / (ends.max() - begun)
    print(f"{settings}: {len(trials)} trials, {share:.1%} busy", flush=True)


def proposals() -> None:
    key, generator = jax.random.key(0), np.random.default_rng(0)
    for space in (mf.spaces.nb201(), mf.spaces.darts()):
        for trials in (100, 1000):
            controller = mf.controllers.mfnas_bayes(
                space, min(trials, 256), epochs=(12, 200), size=lambda a: 1 + a.sum(axis=(1, 2))
            )
            archs, rewards = space.sample(key, trials), generator.random(trials)
            state = controller.tell(controller.init(key), archs, rewards, 12)
            seconds = median_seconds(partial(controller.ask, key, state, 1), 30)
            print(f"{space.name} after {trials} trials: {1e3 * seconds:.1f} ms", flush=True)


if __name__ == "__main__":
    print(machine())
    if sys.argv[1:] == ["proposals"]:
        proposals()
    else:
        for settings in SEARCHES:
            busy(settings)
