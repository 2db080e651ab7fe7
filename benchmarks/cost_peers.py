"""Other libraries' searches on a table of 12 and 200 epochs, for `cost_quality.py`.

They pay as this project's strategies do. A cell that is over the limit, or was scored before,
costs nothing, and one that is over the limit is reported as the worst.
"""

import logging
from datetime import datetime
from functools import partial

import numpy as np

SHORT, FULL = 12, 200
_MOST_PROPOSALS = 400


class Replay:
    def __init__(self, table, domain, epochs: int) -> None:
        self.table, self.domain, self.left, self.known = table, domain, epochs, {}
        self.edges = {f"edge{i}": list(table.space.ops) for i in range(len(table.space.edges))}

    def score(self, ops, epochs: int) -> float | None:
        """None if the budget does not reach."""
        arch = self.domain.member(np.array([[self.table.space.ops.index(op) for op in ops]]))
        if arch is None:
            return 0.0
        (row,) = self.table.rows(arch[None])
        if (epochs, row) not in self.known:
            if epochs > self.left:
                return None
            self.left -= epochs
            self.known[epochs, row] = self.table.valid_accuracy[row, self.table.column(epochs)]
        return float(self.known[epochs, row])

    def winner(self) -> int:
        """The row of the best among the longest trained."""
        return max(self.known, key=lambda trial: (trial[0], self.known[trial]))[1]


def optuna_tpe(replay: Replay, seed: int, hyperband: bool) -> int:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        study_name=f"seed {seed}",  # which decides each trial's bracket
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=optuna.pruners.HyperbandPruner(SHORT, FULL, FULL // SHORT) if hyperband else None,
    )
    for _ in range(_MOST_PROPOSALS):
        trial = study.ask()
        ops = [trial.suggest_categorical(*edge) for edge in replay.edges.items()]
        if (score := replay.score(ops, SHORT)) is None:
            break
        trial.report(score, SHORT)
        if hyperband:
            score = replay.score(ops, FULL) if score and not trial.should_prune() else None
        study.tell(trial, score, optuna.trial.TrialState.PRUNED if score is None else None)
    return replay.winner()


def syne_tune_cqr(replay: Replay, seed: int) -> int:
    from syne_tune.backend.trial_status import Trial
    from syne_tune.config_space import choice
    from syne_tune.optimizer.baselines import ASHACQR

    logging.getLogger("syne_tune").setLevel(logging.ERROR)
    np.random.seed(seed)
    scheduler = ASHACQR(
        {name: choice(ops) for name, ops in replay.edges.items()},
        metric="score",
        time_attr="epochs",
        max_t=FULL,
        grace_period=SHORT,
        reduction_factor=FULL // SHORT,
        do_minimize=False,
        random_seed=seed,
    )
    for number in range(_MOST_PROPOSALS):
        trial = Trial(number, scheduler.suggest().config, datetime.now())
        scheduler.on_trial_add(trial)
        ops = [trial.config[name] for name in replay.edges]
        if (score := replay.score(ops, SHORT)) is None:
            break
        verdict = scheduler.on_trial_result(trial, {"score": score, "epochs": SHORT})
        if verdict == "CONTINUE" and score and (score := replay.score(ops, FULL)):
            scheduler.on_trial_result(trial, {"score": score, "epochs": FULL})
    return replay.winner()


PEERS = {
    "TPE with Hyperband": partial(optuna_tpe, hyperband=True),
    "TPE on short scores": partial(optuna_tpe, hyperband=False),
    "ASHA with CQR": syne_tune_cqr,
}
