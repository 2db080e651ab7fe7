"""Search quality at equal epochs: `python benchmarks/cost_quality.py FOLDER [PART ...]`.

FOLDER has NAS-Bench-201's seed means at 12 and 200 epochs as table files: `cifar10_latency.csv.gz`
(with the columns `edgegpu_latency` and `raspi4_latency`), `cifar100.csv.gz` and
`imagenet16-120.csv.gz`. Parts: `unlimited`, `limits`, `held-out` (the limits on the other two
tables), `small-budget`, `other-limits`, `all-short`, `parallel`, `baselines`, `misleading`,
`front`, `optuna` and `syne-tune` (which needs `pip install syne-tune huggingface_hub`).
Regret is in points of validation accuracy after 200 epochs. `SEEDS` sets the number of searches.
"""

import os
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from common import machine, mean_and_interval
from cost_peers import PEERS, Replay

import mfnas_jax as mf
from mfnas_jax.evaluators.base import RunContext
from mfnas_jax.execution.inline import InlineRunner
from mfnas_jax.runs.config import SearchConfig
from mfnas_jax.runs.journal import Journal
from mfnas_jax.runs.loop import Loop
from mfnas_jax.runs.planning import plan_search
from mfnas_jax.runs.results import leader
from mfnas_jax.search_requests import Objects, search_of

NAMES = "cifar10_latency", "cifar100", "imagenet16-120"
LATENCIES = "edgegpu_latency", "raspi4_latency"
SEEDS = range(int(os.environ.get("SEEDS", 50)))


@cache
def table_of(name: str) -> mf.tables.Table:
    """Each table has the latencies that were measured on CIFAR-10's networks."""
    table = mf.tables.read_table(Path(sys.argv[1], f"{name}.csv.gz"), mf.spaces.nb201())
    if name == NAMES[0]:
        return table
    timed = table_of(NAMES[0])
    rows = timed.rows(table.archs)
    return replace(table, sizes=table.sizes | {n: timed.sizes[n][rows] for n in LATENCIES})


def six_limits(table: mf.tables.Table) -> list[dict[str, float]]:
    sizes = [{"params": 1000 * thousands} for thousands in (850, 600, 400, 200)]
    return sizes + [{name: float(np.median(table.sizes[name]))} for name in LATENCIES]


def other_limits(table: mf.tables.Table) -> list[dict[str, float]]:
    shares = 0.2, 0.35, 0.65, 0.8
    return [{n: float(np.quantile(table.sizes[n], share))} for n in LATENCIES for share in shares]


def plan_of(table, strategy, limits=None, **settings):
    own = Objects(table=table, strategy=strategy, limits=limits)
    return plan_search(search_of(SearchConfig(**settings), own))


def finished(plan, seed: int) -> Loop:
    """What `run_search` does, without planning again for each seed."""
    runner = InlineRunner(plan.evaluator, RunContext())
    with runner.running():
        loop = Loop(plan, runner, seed, Journal(plan.search.space, "maximize"))
        loop.run(lambda trial: None)
    return loop


def outcomes(table, strategy: str, limits=None, epochs: int = 600, **settings) -> np.ndarray:
    """Each seed's regret and test accuracy, [2, seeds]."""
    if strategy in PEERS:
        plan = plan_of(table, "random", limits, budget_epochs=epochs)
        rows = [PEERS[strategy](Replay(table, plan.domain, epochs), seed) for seed in SEEDS]
    else:
        plan = plan_of(table, strategy, limits, budget_epochs=epochs, **settings)
        loops = (finished(plan, seed) for seed in SEEDS)
        picks = [o.winner() if plan.budget else leader(o.ledger.finished, None) for o in loops]
        rows = [table.row(pick.genotype) for pick in picks]
    final = table.valid_accuracy[:, -1]
    best = final[table.rows(plan.domain.archs)].max()
    return 100 * np.stack([best - final[rows], table.test_accuracy[rows, -1]])


def unlimited() -> None:
    for epochs in (600, 300):
        for strategy in ("mfnas-bayes", "largest-first"):
            tests = (outcomes(table_of(name), strategy, epochs=epochs)[1] for name in NAMES)
            print(epochs, strategy, "test:", *map(mean_and_interval, tests), sep="  ", flush=True)


def under_limits(names, strategies, limits=six_limits, **settings) -> None:
    for table in map(table_of, names):
        for strategy in strategies:
            each = np.array([outcomes(table, strategy, x, **settings)[0] for x in limits(table)])
            mean, free = mean_and_interval(each.mean(axis=0), 3), each.mean(axis=1).round(2)
            print(table.name, strategy, settings or "", "regret:", mean, free, flush=True)


def all_short_scores() -> None:
    """Every cell's short score for free, plus a size term. Its weight is the best on CIFAR-10."""
    weights, regrets = np.append(0, np.geomspace(0.001, 1, 31))[:, None], {}
    for table in map(table_of, NAMES):
        each = []
        for limit in six_limits(table):
            rows = table.rows(plan_of(table, "random", limit, budget=1).domain.archs)
            short, final = table.valid_accuracy[rows].T
            picks = (short + weights * np.log(table.sizes["params"][rows])).argmax(axis=1)
            each.append(100 * (final.max() - final[picks]))
        regrets[table.name] = np.mean(each, axis=0)
    chosen = next(iter(regrets.values())).argmin()
    for name, own in regrets.items():
        print(f"{name} regret: {own[chosen]:.2f}; with a weight of its own, {own.min():.2f}")


def misleading() -> None:
    """Sizes that say nothing, and accuracy that falls with size, after either training."""
    real = table_of(NAMES[0])
    params = real.sizes["params"]
    shuffled = np.random.default_rng(0).permutation(params)
    larger = ((np.log(params) - np.log(params).mean()) / np.log(params).std())[:, None]
    tables = {
        "shuffled": replace(real, sizes={"params": shuffled}),
        "smaller": replace(real, valid_accuracy=real.valid_accuracy - larger * [0.05, 0.03]),
        "smaller at the end": replace(
            real, valid_accuracy=real.valid_accuracy - larger * [0, 0.03]
        ),
    }
    for name, table in tables.items():
        both = "mfnas-bayes", "mfnas-bayes(size=False)"
        for epochs in (600, 2400)[: 1 + name.endswith("end")]:
            regrets = (mean_and_interval(outcomes(table, s, epochs=epochs)[0], 3) for s in both)
            print(name, epochs, "with and without size:", *regrets, sep="  ", flush=True)


def front() -> None:
    """The mean regret of 100 full trainings, over limits at each twentieth of the latencies."""
    table = table_of(NAMES[0])
    final, latency = table.valid_accuracy[:, -1], table.sizes[LATENCIES[0]]
    within = latency <= np.quantile(latency, np.linspace(0.05, 1, 20))[:, None]
    for strategy, measure in (
        ("mfnas-bayes", LATENCIES[0]),
        ("mfnas-bayes", None),
        ("random", None),
    ):
        plan, regrets = plan_of(table, strategy, budget=100, front=measure), []
        for seed in SEEDS:
            rows = [table.row(trial.genotype) for trial in finished(plan, seed).ledger.finished]
            found = np.where(within[:, rows], final[rows], 0.1).max(axis=1)  # 0.1 is a guess's
            regrets.append(100 * (np.where(within, final, 0).max(axis=1) - found).mean())
        print(strategy, f"front={measure}", mean_and_interval(regrets), flush=True)


PARTS = {
    "unlimited": unlimited,
    "limits": partial(under_limits, NAMES[:1], ["mfnas-bayes", "largest-first"]),
    "held-out": partial(under_limits, NAMES[1:], ["mfnas-bayes", "largest-first"]),
    "small-budget": partial(under_limits, NAMES, ["mfnas-bayes", "largest-first"], epochs=200),
    "other-limits": partial(
        under_limits, NAMES[:1], ["mfnas-bayes", "largest-first"], other_limits
    ),
    "all-short": all_short_scores,
    "parallel": partial(under_limits, NAMES[:1], ["mfnas-bayes"], parallel=4),
    "baselines": partial(under_limits, NAMES[:1], ["random", "asha", "hyperband", "bananas"]),
    "misleading": misleading,
    "front": front,
    "optuna": partial(under_limits, NAMES[:1], ["TPE with Hyperband", "TPE on short scores"]),
    "syne-tune": partial(under_limits, NAMES[:1], ["ASHA with CQR"]),
}

if __name__ == "__main__":
    print(machine())
    for part in sys.argv[2:] or PARTS:
        PARTS[part]()
