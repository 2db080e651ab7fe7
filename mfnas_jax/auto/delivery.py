"""Test the trained network, export it, and write down what the run found."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from scipy.special import softmax

from mfnas_jax._support import folders
from mfnas_jax._support.display import Say
from mfnas_jax._support.npz import write_array
from mfnas_jax.auto.problem import Problem, design_of
from mfnas_jax.auto.progress import Progress
from mfnas_jax.auto.search import finalist_name
from mfnas_jax.auto.sizing import Limits
from mfnas_jax.data.sources import keys_of
from mfnas_jax.data.splits import Split
from mfnas_jax.errors import SearchError
from mfnas_jax.exporting import export_model
from mfnas_jax.exporting.latency import latency_ms
from mfnas_jax.reporting.page import is_report, run_page
from mfnas_jax.training.metrics import Scores, paired_difference, score_test
from mfnas_jax.training.model import Model
from mfnas_jax.training.step import Engine
from mfnas_jax.training.timed import Snapshot

EngineOf = Callable[[str], Engine]
EXPORT, REPORT = "export", "report.html"
_MISTAKES, _MEASUREMENTS = 12, 5


def _scores(problem: Problem, test: Split, logits: np.ndarray) -> Scores:
    if not np.isfinite(logits).all():
        raise SearchError("the trained network's outputs overflow")
    return score_test(logits, test.labels, keys_of(test.parts), problem.dataset.test_copies)


def _errors(test: Split, logits: np.ndarray, folder: Path) -> dict[str, Any]:
    """The confusion matrix's entries that are not zero, and the surest wrong answers."""
    answers, chances = logits.argmax(axis=1), softmax(logits, axis=1).max(axis=1)
    pairs, counts = np.unique(np.stack([test.labels, answers], 1), axis=0, return_counts=True)
    wrong = np.flatnonzero(answers != test.labels)
    worst = wrong[np.argsort(-chances[wrong])][:_MISTAKES]
    if len(worst):
        write_array(folder / folders.MISTAKES, next(test.batches(worst[None])))
    return {
        "confusion": np.column_stack([pairs, counts]).tolist(),
        "mistakes": [
            {"label": int(test.labels[i]), "answer": int(answers[i]), "chance": float(chances[i])}
            for i in worst
        ],
    }


def _comparison(problem: Problem, progress: Progress, engine_of: EngineOf) -> dict[str, Any] | None:
    """The playoff's pick and default network on the test images, now that all is decided.

    On the validation images the pick would look better than it is, since they chose it.
    """
    record, test = progress.record, problem.test
    if test is None or record.pick == record.plan.default:
        return None
    logits, found = {}, {}
    for number, trial in enumerate(record.playoff):
        role = {record.pick: "pick", record.plan.default: "default"}.get(trial.genotype)
        if role and (trained := progress.kept(finalist_name(number))):
            logits[role] = problem.logits(engine_of(trial.genotype), trained.state, test, False)
            found[role] = msgspec.to_builtins(_scores(problem, test, logits[role]))
    if len(found) < 2:
        return None
    balanced = problem.metric == "balanced-accuracy"
    gain = paired_difference(logits["pick"], logits["default"], test.labels, balanced)
    return {**found, "gain": gain[0], "gain_interval": gain[1]}


def _teacher(problem: Problem, progress: Progress) -> dict[str, Any] | None:
    genotype, epochs = progress.record.plan.teacher, progress.record.teacher_epochs
    if not epochs:
        return None
    params = problem.work(design_of(genotype)).params
    return {"genotype": genotype, "params": params, "epochs": epochs}


def _latency(model: Model, most: float | None, say: Say) -> float:
    """Another program can hold up a measurement, so one above the limit is repeated."""
    for _ in range(_MEASUREMENTS):
        if (latency := latency_ms(model)) <= (most or latency):
            return latency
    say(f"warning: sized to {most:g} ms, the model now takes {latency:.3g}; is the machine busy?")
    return latency


def deliver(
    problem: Problem,
    limits: Limits,
    progress: Progress,
    engine_of: EngineOf,
    trained: Snapshot,
    say: Say,
) -> None:
    record, folder, test = progress.record, progress.folder, problem.test
    pick, chosen = record.pick or record.plan.default, record.augmentation
    design = design_of(pick)
    mirrored = bool(chosen and chosen.flip) and limits.allow(design, mirrored=True)
    model, scores, errors = problem.model(design, trained.state, mirrored), None, {}
    if test:
        logits = problem.logits(engine_of(pick), trained.state, test, mirrored)
        scores, errors = _scores(problem, test, logits), _errors(test, logits, folder)
    accuracy = scores.accuracy if scores else None
    about = replace(model.description, test_accuracy=accuracy, test=scores, losses=trained.losses)
    model, work = replace(model, description=about), problem.work(design)
    model.save(folder)
    export_model(model, folder / EXPORT)
    result = {
        "test_accuracy": accuracy,
        "params": work.params,
        "macs": work.macs * (1 + mirrored),
        "latency_ms": _latency(model, limits.config.max_latency_ms, say),
        "mirrored": mirrored,
        "genotype": pick,
        "metric": problem.metric,
        "test_images": len(test or ()),
        "valid_images": len(problem.valid),
        "test": scores,
        "class_names": model.class_names,
        "epochs": trained.epochs,
        "augmentation": chosen,
        "teacher": _teacher(problem, progress),
        "plan": record.plan,
        "comparison": _comparison(problem, progress, engine_of),
        "playoff": record.playoff,
        "trials": record.trials,
        **errors,
        "losses": trained.losses,
        "seconds": progress.clock.spent,
    }
    folders.write_json(folder / folders.RESULT, msgspec.to_builtins(result))


def write_report(folder: Path, say: Say) -> None:
    """A page that is there already stays: it is this run's, or the user's own."""
    if not (path := folder / REPORT).exists():
        folders.write_bytes(path, run_page(folder).encode(errors="replace"))
    elif not is_report(path):
        say(f"{path} is not this run's and is kept; `mfnas report --out` writes the page elsewhere")
