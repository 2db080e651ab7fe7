"""What `auto` found, in words and tables, from the content of its result.json."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mfnas_jax._support import folders
from mfnas_jax._support.display import duration, percent
from mfnas_jax._support.npz import read_array
from mfnas_jax.plots import learning_curves
from mfnas_jax.plots.canvas import Picture
from mfnas_jax.plots.models import accuracy_against_size, confusion_matrix, worst_mistakes
from mfnas_jax.reporting.scores import scores_text
from mfnas_jax.spaces.devices import DeviceSpace, outline


def _outline(genotype: str) -> str:
    return outline(DeviceSpace().parse(genotype))


def _with_interval(scores: Mapping[str, Any], metric: str) -> str:
    balanced = metric == "balanced-accuracy"
    names = ("balanced_accuracy", "balanced_interval") if balanced else ("accuracy", "interval")
    return f"{percent(scores[names[0]])} ({' to '.join(map(percent, scores[names[1]]))})"


def _search_lines(result: Mapping[str, Any]) -> dict[str, str]:
    """The answer to "did the search help?"."""
    plan, tried, found = result["plan"], len(result["trials"]), result["comparison"]
    if plan["no_search"]:
        return {"Search": f"none: {plan['no_search']}"}
    if result["genotype"] == plan["default"]:
        lines = {"Search": f"did not help: of {tried} networks, none clearly beat the default one"}
        scored = sorted(
            (t for t in result["playoff"] if t["error"] is None), key=lambda t: t["loss"]
        )
        for trial in scored[::-1]:
            label = "  Default" if trial["genotype"] == plan["default"] else "  Best other"
            lines[label] = (
                f"{percent(trial['score'])} on {result['valid_images']:,} validation images"
            )
        return lines
    if not found:
        return {"Search": f"picked this one of {tried} networks; no test images confirm the gain"}
    low, high = found["gain_interval"]
    verdict = "helped" if low > 0 else "did harm" if high < 0 else "made no clear difference"
    default = next(t for t in result["playoff"] if t["genotype"] == plan["default"])
    return {
        "Search": f"{verdict}: {100 * found['gain']:+.1f} points (95% interval {100 * low:+.1f} to "
        f"{100 * high:+.1f}), from {tried} networks. Tested after "
        f"{duration(plan['playoff_seconds'])} of the same training each:",
        "  Pick": _with_interval(found["pick"], result["metric"]),
        "  Default": f"{_with_interval(found['default'], result['metric'])}, with "
        f"{default['params']:,} parameters",
    }


def _teacher_line(teacher: Mapping[str, Any] | None) -> dict[str, str]:
    if not teacher:
        return {}
    return {"Teacher": f"{teacher['params']:,} parameters, after {teacher['epochs']:,.0f} epochs"}


def findings(result: Mapping[str, Any]) -> dict[str, str]:
    """Labelled lines."""
    both = ", each for an image and its mirror image together" * result["mirrored"]
    return {
        **scores_text(result),
        "Network": _outline(result["genotype"]),
        "Size": f"{result['params']:,} parameters; {result['macs']:,} MACs and "
        f"{result['latency_ms']:.2g} ms on one core{both}",
        "Time": f"{duration(result['seconds'])}, ending with {result['epochs']:,.0f} epochs",
        **_teacher_line(result.get("teacher")),
        **_search_lines(result),
    }


def pictures(folder: Path, result: Mapping[str, Any]) -> dict[str, Picture]:
    drawn, names, groups = {}, result["class_names"], {}
    if test := result["test"]:
        drawn["Confusion matrix"] = confusion_matrix(result["confusion"], names)
        score = test[result["metric"].replace("-", "_")]
        groups["this model, on the test images"] = [{**result, "score": score}]
    if result.get("mistakes") and (path := folder / folders.MISTAKES).exists():
        images = read_array(path)
        drawn["The worst mistakes"] = worst_mistakes(images, result["mistakes"], names)
    if result["trials"]:
        playoff, default = result["playoff"], result["plan"]["default"]
        groups["short trials, on the validation images"] = result["trials"]
        groups["finalists, likewise"] = [t for t in playoff if t["genotype"] != default]
        groups["the default network, likewise"] = [t for t in playoff if t["genotype"] == default]
        drawn["Accuracy against size"] = accuracy_against_size(groups)
    drawn["Learning curve"] = learning_curves({"training": result["losses"]})
    return drawn


def trial_rows(trials: Sequence[Mapping[str, Any]]) -> list[Sequence[str]]:
    """The lowest validation loss comes first."""
    ranked = sorted(trials, key=lambda trial: (trial["loss"] is None, trial["loss"] or 0))
    return [("validation", "loss", "epochs", "parameters", "MACs", "network")] + [
        (
            trial["error"] or percent(trial["score"]),
            "" if trial["error"] else f"{trial['loss']:.3f}",
            *(f"{trial[name]:,.0f}" for name in ("epochs", "params", "macs")),
            _outline(trial["genotype"]),
        )
        for trial in ranked
    ]
