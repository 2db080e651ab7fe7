"""`mf.auto`, and the `auto` command."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from mfnas_jax._support.display import labelled, say, silent
from mfnas_jax._support.folders import read_result
from mfnas_jax.keywords import DataKeywords, PathLike
from mfnas_jax.search_requests import split_keywords

if TYPE_CHECKING:  # the training libraries load only when they are used
    from mfnas_jax.training.model import Model


def auto(
    data: Any,
    *,
    minutes: float | None = None,
    max_params: int | None = None,
    max_macs: int | None = None,
    max_latency_ms: float | None = None,
    search: bool = True,
    distil: bool = True,
    flip: bool | None = None,
    metric: Literal["accuracy", "balanced-accuracy"] | None = None,
    image_size: int | None = None,
    test_fraction: float | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    verbose: bool = True,
    **reading: Unpack[DataKeywords],
) -> "Model":
    """Make the best classifier of these images that the time and the limits allow.

    Args:
        data: as for `run_search`.
        minutes: the time for everything (10 by default).
        max_params: the most parameters that the model may have.
        max_macs: the most multiply-accumulates for one image.
        max_latency_ms: the most milliseconds for one image, with onnxruntime on one core here.
        search: False keeps to the default network.
        distil: False trains no larger network as a teacher.
        flip: whether mirroring an image is safe. By default a short training finds out.
        out: a folder for the model, its exports and its report, from which the same call resumes.
            Without one nothing is kept, even after an interruption.
        verbose: print the plan, the progress and the summary.

    The other arguments are those of `fit`.
    """
    keywords = {
        name: value for name, value in locals().items() if name not in ("verbose", "reading")
    }
    from mfnas_jax.auto.config import AutoConfig
    from mfnas_jax.auto.running import run_auto
    from mfnas_jax.reporting.auto import findings
    from mfnas_jax.training.model import Model

    config, own = split_keywords(AutoConfig, keywords | dict(reading))
    speak = say if verbose else silent
    with tempfile.TemporaryDirectory() as scratch:
        try:
            folder = run_auto(config, own.data, lambda: Path(scratch), speak)
        except KeyboardInterrupt:
            if config.out:
                raise
            raise KeyboardInterrupt("give out, and an interrupted run keeps its model") from None
        for line in labelled(findings(read_result(folder))).splitlines():
            speak(line)
        return Model.load(folder)
