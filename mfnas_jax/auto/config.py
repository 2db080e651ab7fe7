"""The settings of `auto`."""

from dataclasses import dataclass, fields
from typing import Annotated, Any

from msgspec import Meta

from mfnas_jax._support.settings import Bound, Seed, setting
from mfnas_jax.training.recipes import DataSettings, Metric, Share, TrainingSettings

Positive = Annotated[float, Meta(gt=0, le=1e6)]


def _as_in_train(name: str) -> Any:
    (field,) = (field for field in fields(TrainingSettings) if field.name == name)
    return setting(field.default, field.metadata["help"])


@dataclass(frozen=True, kw_only=True)
class AutoConfig(DataSettings):
    """Make the best classifier of your images that the time and the limits allow."""

    minutes: Positive = setting(10.0, "the time for everything, from start to export")
    max_params: Bound | None = setting(None, "the most parameters that the model may have")
    max_macs: Bound | None = setting(None, "the most multiply-accumulates for one image")
    max_latency_ms: Positive | None = setting(
        None, "the most milliseconds for one image, with onnxruntime on one core of this machine"
    )
    search: bool | None = setting(
        None, "--no-search keeps to the default network (default: search if it pays)"
    )
    distil: bool | None = setting(
        None, "--no-distil trains no larger network as a teacher (default: distil if it pays)"
    )
    flip: bool | None = setting(None, "whether mirroring an image is safe (default: find out)")
    metric: Metric | None = _as_in_train("metric")
    image_size: Annotated[int, Meta(ge=4, le=2048)] | None = _as_in_train("image_size")
    test_fraction: Share | None = _as_in_train("test_fraction")
    seed: Seed = _as_in_train("seed")
    out: str | None = _as_in_train("out")

    def training_settings(self) -> TrainingSettings:
        shared = {f.name for f in fields(TrainingSettings)} & vars(self).keys()
        return TrainingSettings(**{name: getattr(self, name) for name in shared})

    def identity(self) -> dict[str, Any]:
        """What must be the same for a run to resume, besides its images."""
        names = "minutes", "max_params", "max_macs", "max_latency_ms", "flip", "seed"
        allowed = {name: getattr(self, name) is not False for name in ("search", "distil")}
        return {name: getattr(self, name) for name in names} | allowed
