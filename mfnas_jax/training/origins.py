"""What a final training takes over from the run that found its cell."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mfnas_jax.errors import InputError
from mfnas_jax.spaces import Genotype, Space, parse_genotype
from mfnas_jax.spaces.records import space_of
from mfnas_jax.training.recipes import READING, RECIPES, TrainingSettings, search_recipe


@dataclass(frozen=True)
class Origin:
    """A cell, and the search or the earlier training that it comes from, if any."""

    genotype: Genotype
    space: Space  # which builds its network
    settings: Mapping[str, Any] = field(default_factory=dict)  # as in that run's config.json
    searched: np.ndarray | None = None  # the fingerprints of its images, if it recorded them
    arrays: Any = None  # its data, if that was given from Python and is still at hand
    remarks: tuple[str, ...] = ()

    @property
    def is_search_on_images(self) -> bool:
        return self.settings.get("command") == "search" and "data_content" in self.settings

    @property
    def held_out(self) -> float:
        return TrainingSettings(test_fraction=self.settings.get("test_fraction")).held_out

    def inherited[S: TrainingSettings](self, config: S, has_arrays: bool, run_format: int) -> S:
        """`config`, with that run's choices in place of the settings that it leaves open."""
        stored = self.settings
        names = ["data", "image_size", "test_fraction"]
        if "data_content" in stored and not (stored.get("data") or config.data or has_arrays):
            raise InputError("that run was given arrays, which it does not keep; give data")
        if run_format > 1:
            names += ["flip", "max_params", "max_macs", "skip_damaged"]
            names += [name for name in ("metric", "cutout") if name in stored.get("chosen", ())]
            names += ["cutout"] * self._changed_cutout()
            if config.notes()["data"] in (None, stored.get("data")):
                names += READING
        unset = [
            n for n in names if getattr(config, n) is None and not (n == "data" and has_arrays)
        ]
        values: dict[str, Any] = {name: stored.get(name) for name in unset}
        if run_format > 1 and stored.get("imagenet") and not config.recipe:
            values["recipe"] = "imagenet-darts"
        return replace(config, **values)

    def _changed_cutout(self) -> bool:
        """Whether a search's cutout was not its default, which a final recipe would replace."""
        if not self.is_search_on_images:
            return False
        default = search_recipe(self.space.defaults, bool(self.settings.get("shared_weights")))
        return bool(self.settings.get("cutout") != RECIPES[default].cutout)


FindOrigin = Callable[[str | None, int], Origin]
"""Given the `genotype` setting, and the format of the training's own folder."""


def bare_origin(text: str | None, run_format: int) -> Origin:
    """A cell that is spelled out."""
    genotype = parse_genotype(text or "")
    return Origin(genotype, space_of(genotype))
