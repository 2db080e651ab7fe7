"""Searches within a budget of epochs or seconds."""

import json
import time
import zlib
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from chaos import slow

import mfnas_jax as mf
from mfnas_jax import report, search
from mfnas_jax.evaluators.base import RunContext
from mfnas_jax.execution.base import Runner, run_job
from mfnas_jax.runs import execution
from mfnas_jax.runs.budgets import Budget
from mfnas_jax.runs.schedulers import quotas

SPACE = mf.spaces.choices({"width": range(1, 9), "depth": range(1, 6), "kind": [*"abcd"]})


def params(choice):
    return choice["width"] * choice["depth"] * 100


def score(choice, epochs):
    """Small networks learn sooner: a short training peaks at 1,200 parameters, a full one last."""
    size = np.log(params(choice))
    rough = zlib.crc32(str(choice).encode()) / 2**32
    return float(size - 1.2 * (epochs < 100) * max(size - 7.1, 0) + 0.1 * rough) / 10


@cache
def table():
    archs = SPACE.enumerate().astype(np.int32)
    cells = list(map(SPACE.decode, archs))
    valid = np.array([[score(cell, epochs) for epochs in (10, 100)] for cell in cells])
    sizes = {"params": np.array(list(map(params, cells)), float)}
    sizes["delay"] = np.array([cell["width"] + 10.0 * (cell["kind"] == "a") for cell in cells])
    return mf.tables.Table(
        "made", SPACE, archs, (10, 100), valid, valid - 0.01, 0 * valid + 1, sizes
    )


def lengths(result):
    return Counter(trial.epochs for trial in result.trials)


def test_the_winner_is_the_one_that_ends_best_and_the_folder_keeps_it():
    settings = {"table": table(), "strategy": "mfnas-bayes", "budget_epochs": 300}
    result = mf.run_search(**settings, out="run")
    assert lengths(result) == {10: 30} and result.epochs == 300
    soonest = max(result.trials, key=lambda trial: trial.reward)
    assert score(result.best.genotype, 100) > score(soonest.genotype, 100) + 0.03
    assert result.best.test_accuracy == score(result.best.genotype, 100) - 0.01
    assert mf.load_result("run") == result == mf.run_search(**settings, out="run")
    assert report.main(["run"]) == 0


@pytest.mark.slow
def test_full_trainings_find_out_that_size_hurts_late():
    def overfits(choice, epochs):
        return score(choice, epochs) * (1 if epochs < 100 else -1)

    settings = {"budget_epochs": 1200, "epochs": (10, 100), "measures": {"params": params}}
    result = mf.optimize(overfits, SPACE, strategy="mfnas-bayes", parallel=1, **settings)
    first, second, *_ = (trial.params for trial in result.trials if trial.epochs == 100)
    assert first >= 4 * second
    assert result.best.params <= 200  # of 100 to 4,000


def test_quotas_share_a_budget_among_the_rungs_that_it_can_pay_for():
    apart, continued = (
        Budget(0, "epochs", (12, 200), False),
        Budget(0, "epochs", (3, 9, 27), True),
    )
    assert quotas(apart, 600, 9999) == {12: 50}
    assert quotas(apart, 1200, 9999) == {12: 50, 200: 3}
    assert quotas(apart, 1200, 5) == {12: 5, 200: 2}
    assert quotas(continued, 270, 9999) == {3: 30, 9: 15, 27: 5}
    assert quotas(continued, 270, 9999, workers=4) == {3: 42, 9: 12, 27: 4}


@pytest.mark.parametrize(
    "strategy",
    ["largest-first", "asha", "hyperband", slow("mfnas")],
)
def test_every_strategy_spends_its_epochs_and_no_more(strategy):
    result = mf.run_search(table=table(), strategy=strategy, budget_epochs=850, limits={"delay": 6})
    assert 750 < sum(trial.epochs for trial in result.trials) == result.epochs <= 850
    assert max(trial.metrics["delay"] for trial in result.trials) <= 6
    assert result.best.epochs == 100
    if strategy == "largest-first":
        short = [trial for trial in result.trials if trial.epochs == 10]
        allowed = table().sizes["params"][table().sizes["delay"] <= 6]
        assert [trial.params for trial in short] == sorted(allowed)[::-1][:45]
        leaders = sorted(short, key=lambda trial: -trial.reward)[:4]
        assert [t.genotype for t in result.trials[45:]] == [t.genotype for t in leaders]


def test_asha_promotes_as_soon_as_a_trial_is_in_the_top_third():
    def objective(choice, epochs):
        return zlib.crc32(str(choice).encode())

    trials = mf.optimize(objective, SPACE, strategy="asha", epochs=(1, 3, 9), parallel=1).trials
    assert len(trials) == 65 and [trial.epochs for trial in trials[:4]] == [1, 1, 1, 3]
    for trial in (trial for trial in trials if trial.epochs > 1):
        rung = [t for t in trials[: trial.number] if t.epochs == trial.epochs // 3]
        top = sorted(rung, key=lambda t: -t.reward)[: len(rung) // 3]
        assert trial.genotype in [t.genotype for t in top]


class Simulated(Runner):
    """Four workers on a clock of their own, whose trials take from 1 to 8 seconds."""

    def running(self):
        self.free, self.ending, self.now, self.busy = [0.0] * 4, [], 0.0, 0.0
        return self.evaluator.running(self.context)

    def submit(self, jobs):
        for job in jobs:
            seconds = 1 + 7 * zlib.crc32(str(job).encode()) / 2**32
            self.free.sort()
            self.free[0], self.busy = max(self.free[0], self.now) + seconds, self.busy + seconds
            self.ending.append((self.free[0], job))

    def collect(self):
        self.ending.sort()
        self.now, job = self.ending.pop(0)
        return run_job(self.evaluator, job)


@pytest.mark.parametrize(
    "settings",
    [
        slow({"strategy": "evolution(population=10)", "budget": 80, "parallel": 4}),
        {"strategy": "evolution(population=10)", "budget_epochs": 2400, "epochs": (10, 30, 100)},
        slow({"strategy": "mfnas-bayes", "budget_epochs": 2400, "epochs": (10, 30, 100)}),
    ],
)
def test_workers_stay_busy_and_change_no_trial_even_across_a_resume(settings, monkeypatch):
    settings = settings | {"strategy": mf.names.strategy_of(settings["strategy"])}
    alone, runner = mf.optimize(score, SPACE, **settings), Simulated(None, RunContext())

    def simulated(plan, context):
        runner.evaluator = plan.evaluator
        return runner

    monkeypatch.setattr(execution, "choose_runner", simulated)
    assert mf.optimize(score, SPACE, **settings, out="run") == alone
    assert runner.busy / (4 * runner.now) > 0.9
    journal = Path("run/trials.jsonl")
    lines = journal.read_text().splitlines(keepends=True)
    numbers = [json.loads(line)["number"] for line in lines]
    kept = next(n for n in range(len(lines) - 12, 0, -1) if max(numbers[:n]) >= n)  # with a gap
    journal.write_text("".join(lines[:kept]))
    assert mf.optimize(score, SPACE, **settings, out="run") == alone


def test_a_larger_budget_continues_and_a_smaller_one_is_refused():
    settings = {"table": table(), "strategy": "largest-first", "out": "run"}
    first, more = (mf.run_search(**settings, budget_epochs=epochs) for epochs in (200, 600))
    assert more.trials[:20] == first.trials and lengths(more) == {10: 30, 100: 3}
    assert mf.run_search(**settings, budget_epochs=600) == more
    with pytest.raises(mf.InputError, match="budget_epochs was 600, now 200"):
        mf.run_search(**settings, budget_epochs=200)


def test_a_budget_in_seconds_ends_with_full_trainings_before_its_deadline(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(RunContext, "elapsed", lambda self: clock[0])

    def objective(choice, epochs):
        clock[0] += epochs * (1 + choice["width"] / 8)
        return score(choice, epochs)

    settings = {"strategy": "random", "budget_seconds": 3000, "epochs": (10, 100), "out": "run"}
    result = mf.optimize(objective, SPACE, **settings)
    assert 2900 < clock[0] <= 3000 and result.complete
    assert lengths(result)[100] >= 5 and result.best.epochs == 100
    assert mf.optimize(objective, SPACE, **settings) == result


def test_a_scheduler_of_the_users_own():
    def best_at_the_end(ledger):
        if ledger.left > 100:
            return mf.Step(10, new=1)
        best = ledger.at(10)[0]
        return mf.Step(100, promoted=(best,)) if ledger.affords(100, best) else None

    strategy = mf.Strategy(mf.controllers.random_search, scheduler=best_at_the_end)
    result = mf.run_search(table=table(), strategy=strategy, budget_epochs=200)
    assert [trial.epochs for trial in result.trials] == [10] * 10 + [100]
    greedy = mf.Strategy(mf.controllers.random_search, scheduler=lambda _: mf.Step(100, new=1))
    with pytest.raises(mf.InputError, match="does not allow"):
        mf.run_search(table=table(), strategy=greedy, budget_epochs=250)


def test_compare_replays_the_searches_by_their_epochs():
    settings = {"table": table(), "budget_epochs": 850, "limits": {"delay": 6}}
    comparison = mf.compare(["asha", "hyperband"], **settings, seeds=2)
    for entry in comparison.entries:
        assert entry.cost == "epochs" and entry.costs[-1] == 850
        best = mf.run_search(**settings, strategy=entry.strategy, seed=1).best
        assert entry.valid_accuracy[1] == score(best.genotype, 100)


@pytest.mark.parametrize(
    ("argv", "advice"),
    [
        ("--budget-epochs 9", "less than one trial takes; give at least 10"),
        ("--budget-epochs 99 --strategy mfnas", "give at least 100"),
        ("--budget-epochs 99 --limit delay=0.5", "the smallest has 1"),
        ("--budget-epochs 99 --budget 5", "budget or budget_epochs, not both"),
        ("--budget-epochs 99 --promote 0.5", "promote has no effect"),
        ("--budget-seconds 9", "give budget_epochs"),
        ("--front speed", "unknown measure"),
        ("--prior test_accuracy", "no search may see"),
        ("--prior delay --strategy random", "random makes no use of a prior"),
    ],
)
def test_what_cannot_work_gets_one_line(argv, advice, refused):
    rows = [f"{w},{e},{w / 10},0.5,{w}" for w in range(1, 9) for e in (10, 100)]
    Path("t.csv").write_text("\n".join(["w,epochs,valid_accuracy,test_accuracy,delay", *rows]))
    common = ["--table", "t.csv", "--choices", "w", "--strategy", "mfnas-bayes"]
    assert advice in refused(search.main, *common, *argv.split())


def test_a_budget_needs_scores_and_a_strategy_that_suit_it():
    with pytest.raises(mf.InputError, match="no epochs, so give budget"):
        mf.optimize(params, SPACE, budget_epochs=100)
    with pytest.raises(mf.InputError, match="cannot follow a clock"):
        mf.optimize(score, SPACE, budget_seconds=100)
    with pytest.raises(mf.InputError, match="needs each network's parameter count"):
        mf.optimize(params, SPACE, strategy="largest-first")


@pytest.mark.slow
def test_real_trainings_continue_from_their_checkpoints(stripes):
    settings = {"cells": 3, "channels": 4, "epochs": (1, 2), "nodes": 2, "workers": 1}
    result = mf.run_search(data=stripes(40), strategy="largest-first", budget_epochs=6, **settings)
    assert [len(trial.losses) for trial in result.trials] == [1, 1, 1, 1, 2, 2]
    first = next(trial for trial in result.trials if trial.genotype == result.best.genotype)
    assert result.epochs == 6 and result.best.losses[0] == first.losses[0]
