"""What is particular to each strategy beyond the paper's."""

import json
import pickle
import zlib
from collections import Counter
from pathlib import Path

import jax
import numpy as np
import optuna
import pytest
from chaos import slow

import mfnas_jax as mf
from mfnas_jax import controllers
from mfnas_jax.controllers.cell_kernel import CellKernel
from mfnas_jax.controllers.compiled import compile_controller
from mfnas_jax.controllers.memory import Memory
from mfnas_jax.controllers.posterior import fit, initial_tuning
from mfnas_jax.optuna_sampler import MFNASSampler, suggest_genotype
from mfnas_jax.reporting.console import findings
from mfnas_jax.runs.results import Best
from mfnas_jax.spaces import darts, nb201

KEY = jax.random.key(0)
DENSE = nb201(("a", "b", "c"))  # without `none`, so no two spellings are one network


def hashed(genotype):
    return zlib.crc32(str(genotype).encode()) / 2**32


def table_objective(name="cifar10"):
    table = mf.tables.builtin_table(name)
    return lambda genotype: table.valid_accuracy[table.row(genotype), 0]


def distance(a, b):
    return sum(x != y for x, y in zip(a.genotype.ops, b.genotype.ops, strict=True))


@pytest.mark.parametrize("slots", [41, 256], ids=["whole", "in chunks"])
def test_the_posterior_is_the_textbook_one(slots):
    space = nb201()
    kernel, archs = CellKernel.over(space), np.asarray(space.sample(KEY, 1100))
    rewards = np.random.default_rng(0).random(37)
    memory = Memory.empty(space, slots).add(archs[:37], rewards, np.zeros(37, np.int32))
    predict = jax.jit(
        lambda memory, views: fit(kernel, initial_tuning(kernel), memory).predict(views)
    )
    mean, variance, projected = predict(memory, kernel.views(archs[37:]))

    full = np.asarray(kernel.between((), *[kernel.views(archs)] * 2), float)
    scores = (rewards.argsort().argsort() - 18) * 12**0.5 / 37
    solved = np.linalg.solve(full[:37, :37] + kernel.noise * np.eye(37), full[:37, 37:])
    explained = full[37:, :37] @ solved
    np.testing.assert_allclose(mean, scores @ solved, atol=1e-4)
    np.testing.assert_allclose(variance, 1 - explained.diagonal(), atol=1e-4)
    np.testing.assert_allclose(projected @ projected.T, explained, atol=1e-4)


@pytest.mark.parametrize("batch", [1, 4])
def test_a_long_searchs_proposal_needs_little_memory(batch):
    """Above 32 MiB, glibc maps and unmaps the memory for every call, which doubles its time."""
    ask = compile_controller(controllers.mfnas_bayes(nb201(), memory=256), batch).ask
    assert ask.memory_analysis().temp_size_in_bytes < (8 if batch == 1 else 32) * 2**20


def test_a_full_memory_keeps_the_best_and_the_latest():
    space, rewards = nb201(), np.random.default_rng(0).random(100).astype("f")
    memory = Memory.empty(space, 16).add(space.sample(KEY, 100), rewards, np.zeros(100, np.int32))
    assert {*np.sort(rewards)[-3:], *rewards[-8:]} <= set(np.asarray(memory.rewards))


@pytest.mark.slow
def test_renaming_the_operations_changes_nothing():
    space, renamed, score = nb201(), nb201(("none", "w", "x", "y", "z")), table_objective()
    first = mf.optimize(score, space, strategy="mfnas-bayes", budget=30)
    second = mf.optimize(
        lambda g: score(space.decode(renamed.encode(g))), renamed, strategy="mfnas-bayes", budget=30
    )
    assert [t.valid_accuracy for t in first.trials] == [t.valid_accuracy for t in second.trials]


def test_a_longer_training_is_not_taken_for_a_better_cell():
    score = table_objective()
    flat, rising = (
        mf.optimize(
            lambda g, epochs, s=slope: score(g) / 2 + s * epochs, strategy="mfnas-bayes", promote=0
        )
        for slope in (0, 1 / 160)
    )
    assert [t.genotype for t in flat.trials] == [t.genotype for t in rising.trials]


def test_a_batch_spreads_out():
    space, score = nb201(), table_objective()
    told, kernel = np.asarray(space.sample(KEY, 30)), CellKernel.over(space)
    controller = controllers.mfnas_bayes(space, memory=32, lag=10)
    state = controller.tell(controller.init(KEY), told, [score(space.decode(a)) for a in told])
    batch, singles = np.asarray(controller.ask(KEY, state, 10)[0]), []
    running = state
    for row in range(10):
        archs, asked = controller.ask(KEY, state, 10, 1)
        state = state._replace(seen=asked.seen)  # so these know nothing of each other
        singles.append(archs[0])
        archs, running = controller.ask(KEY, running, 10, 1)
        np.testing.assert_array_equal(archs[0], batch[row])  # a running trial counts as a pick

    def likeness(archs):
        return kernel.between((), *[kernel.views(np.asarray(archs))] * 2).mean()

    assert likeness(batch) < likeness(singles) - 0.03


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "most"), [("cifar10", 0.08), ("cifar100", 0.25), ("imagenet16-120", 0.20)]
)
def test_bayes_regret_on_the_real_benchmark(table, most):
    results = [mf.run_search(table=table, strategy="mfnas-bayes", seed=seed) for seed in range(50)]
    assert 100 * np.mean([r.standing.table_best - r.best.valid_accuracy for r in results]) <= most


def test_evolution_mutates_one_of_the_latest_twenty():
    trials = mf.optimize(hashed, nb201([*"abcde"]), strategy="evolution", budget=120).trials
    parents = []
    for child in trials[20:]:
        alive = trials[child.number - 20 : child.number]
        parent = max((t for t in alive if distance(t, child) == 1), key=lambda t: t.reward)
        parents.append(sum(t.reward > parent.reward for t in alive))
    assert np.mean(parents) < 3  # the best of ten draws has 1.4 of the twenty above it


def test_local_search_equals_a_plain_hill_climb():
    trials = mf.optimize(hashed, DENSE, strategy="local-search", budget=150).trials
    done, centre, best, restarts = [], None, None, 0
    for trial in trials:
        if centre is None:
            centre = best = trial
            restarts += 1
        else:
            assert distance(trial, centre) == 1
            best = max(best, trial, key=lambda t: t.reward)
        done.append(trial)
        while centre and sum(distance(t, centre) == 1 for t in done) == 12:
            centre = None if best is centre else best
    assert restarts > 2


@pytest.mark.parametrize("space", [nb201([*"abcde"]), slow(darts([*"abcde"], 2))])
def test_reinforce_learns_the_operation_that_pays(space):
    def share(genotype):
        return genotype.ops.count("c") / len(genotype.ops)

    rewards = [t.reward for t in mf.optimize(share, space, strategy="reinforce", budget=400).trials]
    assert np.mean(rewards[-100:]) > np.mean(rewards[:100]) + 0.1


def test_hyperband_runs_the_published_brackets():
    trials = mf.optimize(
        lambda g, epochs: hashed(g) * epochs / 81, strategy="hyperband", epochs=81, budget=69
    ).trials
    rungs = Counter((trial.round, trial.epochs) for trial in trials)
    assert [(count, epochs) for (_, epochs), count in rungs.items()] == [
        *[(27, 3), (9, 9), (3, 27), (1, 81)],
        *[(12, 9), (4, 27), (1, 81)],
        *[(6, 27), (2, 81)],
        (4, 81),
    ]
    leaders = sorted(trials[40:52], key=lambda trial: -trial.reward)[:4]
    assert [t.genotype for t in trials[52:56]] == [t.genotype for t in leaders]
    with pytest.raises(mf.InputError, match="two or more epoch counts"):
        mf.run_search(strategy="hyperband")


@pytest.mark.parametrize(
    "strategy", ["mfnas-bayes", "local-search", "hyperband", slow("evolution"), slow("reinforce")]
)
def test_every_strategy_resumes(strategy, tmp_path):
    def objective(genotype, epochs):
        return hashed(genotype) * epochs / 80

    settings = {"strategy": strategy, "budget": 45, "parallel": 2, "out": "run"}
    whole, journal = mf.optimize(objective, DENSE, **settings), tmp_path / "run" / "trials.jsonl"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:31]))
    assert mf.optimize(objective, DENSE, **settings) == whole


def test_the_pareto_front_and_a_limit_on_macs():
    result = mf.run_search(max_macs=60_000_000)
    assert max(trial.macs for trial in result.trials) <= 60_000_000

    def beaten(t):
        return any(o.params <= t.params and o.reward > t.reward for o in result.trials)

    assert {t.genotype for t in result.pareto()} == {
        t.genotype for t in result.trials if not beaten(t)
    }


def test_the_pareto_front_compares_only_equal_trainings():
    cell = mf.spaces.PRESETS["resnet"]
    rows = [(3, 10, 0.5), (3, 25, 0.75), (3, 30, 0.6), (7, 20, 0.7), (7, 30, 0.72), (7, 40, 0.9)]
    trials = [mf.Trial(i, 0, cell, e, "ok", s, 1, p) for i, (e, p, s) in enumerate(rows)]
    result = mf.Result(Best(**vars(trials[-1])), tuple(trials))
    assert result.pareto() == trials[3:] and result.pareto(epochs=3) == trials[:2]
    assert findings(result)["Smaller cells"] == "72.00% at 30, 70.00% at 20 parameters"
    assert [t["number"] for t in result.to_json()["pareto"]["params"]] == [3, 4, 5]
    fronts = mf.plots.pareto_front(result).axes[0].get_legend_handles_labels()
    assert [(list(line.get_xdata()), label) for line, label in zip(*fronts, strict=True)] == [
        ([20, 30, 40], "Pareto front at epoch 7"),
        ([10, 25], "Pareto front at epoch 3"),
    ]


def test_a_search_by_order_takes_a_negated_loss():
    settings = {"strategy": "evolution", "budget": 120}
    fractions = mf.optimize(hashed, nb201([*"abcde"]), **settings)
    losses = mf.optimize(lambda g: 64 * (hashed(g) - 1), nb201([*"abcde"]), out="run", **settings)
    assert [t.genotype for t in losses.trials] == [t.genotype for t in fractions.trials]
    assert mf.load_result("run").best.valid_accuracy == 64 * (fractions.best.valid_accuracy - 1)
    assert mf.plots.best_so_far(losses).axes[0].lines[0].get_ydata()[-1] == losses.best.reward
    with pytest.raises(mf.SearchError, match="the score was -inf"):
        mf.optimize(lambda g: -np.inf, nb201([*"abcde"]), **settings)


def test_a_resumed_search_keeps_its_journal_where_it_would_now_propose_otherwise():
    settings = {"strategy": "local-search", "budget": 150, "parallel": 2, "out": "run"}
    mf.optimize(hashed, DENSE, **settings)
    journal = Path("run/trials.jsonl")
    kept = [json.loads(line) for line in journal.read_text().splitlines()[:4]]
    kept[2]["genotype"] = kept.pop()["genotype"]  # as if a tie had fallen the other way
    journal.write_text("".join(f"{json.dumps(trial)}\n" for trial in kept))
    cells = [str(trial.genotype) for trial in mf.optimize(hashed, DENSE, **settings).trials]
    assert cells[:3] == [trial["genotype"] for trial in kept] and len(set(cells)) == 150


def study_with(other_sampler, objective, trials):
    sampler = MFNASSampler(DENSE, "evolution", seed=0, other_sampler=other_sampler)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(lambda trial: objective(trial, suggest_genotype(trial, DENSE)), n_trials=trials)
    return study


@pytest.mark.filterwarnings("ignore:.*constraints_func")
def test_the_optuna_sampler_keeps_to_the_other_samplers_constraints():
    def objective(trial, genotype):
        trial.set_user_attr("excess", genotype.ops.count("a") - 2)
        return genotype.ops.count("a") + trial.suggest_float("x", 0, 0.1)

    other = optuna.samplers.TPESampler(seed=0, constraints_func=lambda t: [t.user_attrs["excess"]])
    study = study_with(other, objective, 60)
    assert 2 <= study.best_value <= 2.1 < max(trial.value for trial in study.trials)
    assert np.mean([trial.user_attrs["excess"] > 0 for trial in study.trials[20:]]) < 0.5


def test_the_optuna_sampler_lets_a_grid_and_a_relative_sampler_work():
    grid = optuna.samplers.GridSampler({"n": [1, 2, 3]})
    study = study_with(grid, lambda trial, genotype: trial.suggest_int("n", 1, 3), 9)
    assert sorted(trial.value for trial in study.trials) == [1, 2, 3]

    class Relative(optuna.samplers.RandomSampler):
        def infer_relative_search_space(self, study, trial):
            return optuna.search_space.intersection_search_space(study.trials)

        def sample_relative(self, study, trial, search_space):
            return dict.fromkeys(search_space, 0.25)

    study = study_with(Relative(), lambda trial, genotype: trial.suggest_float("x", 0, 1), 3)
    assert [trial.value for trial in study.trials[1:]] == [0.25, 0.25]


def test_the_optuna_sampler_joins_an_existing_study():
    space, score = nb201(), table_objective()
    names = [f"op{i}" for i in range(6)]

    def error(trial):
        ops = [trial.suggest_categorical(name, sorted(space.ops)) for name in names]
        trial.suggest_float("unrelated", 0, 1)
        genotype = space.decode(space.canonical(np.array([[space.ops.index(op) for op in ops]])))
        trial.set_user_attr("genotype", str(genotype))
        return 100 - 100 * score(genotype)

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(error, n_trials=10)
    study.sampler = MFNASSampler(space, params=names, seed=0)
    study.optimize(error, n_trials=25)
    study.sampler = pickle.loads(pickle.dumps(study.sampler))
    study.optimize(error, n_trials=30, n_jobs=2)
    assert len({trial.user_attrs["genotype"] for trial in study.trials}) == 65
    assert study.best_value < 100 - 91.3  # random search expects 91.01

    study.sampler = MFNASSampler(space)
    with pytest.raises(mf.InputError, match="expects edge_0_1"):
        study.optimize(error, n_trials=1)


@pytest.mark.slow
def test_the_optuna_sampler_suggests_darts_genotypes():
    space = darts()
    study = optuna.create_study(direction="maximize", sampler=MFNASSampler(space, "mfnas", seed=0))
    study.optimize(
        lambda trial: suggest_genotype(trial, space).ops.count("skip_connect") / 16, n_trials=65
    )
    values = [trial.value for trial in study.trials]
    assert np.mean(values[50:]) > np.mean(values[:30]) + 0.08
