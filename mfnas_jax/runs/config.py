"""The settings of a search."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from mfnas_jax import spaces
from mfnas_jax.models.blueprints import SEARCH_CELLS, SEARCH_CHANNELS, Skeleton
from mfnas_jax.models.size import Measure
from mfnas_jax.recipes import TrainingSettings
from mfnas_jax.settings import Bound, Count, Fraction, setting


@dataclass(frozen=True, kw_only=True)
class SearchConfig(TrainingSettings):
    """Search for a cell, by looking scores up (--table) or by training each candidate (--data)."""

    space: Literal["nb201", "darts"] = setting("nb201", "the search space")
    ops: tuple[str, ...] | None = setting(None, "operations to choose from (default: the space's)")
    nodes: Count = setting(4, "nodes in a cell; darts does not count its two inputs")
    table: str | None = setting(
        None, "look scores up: cifar10 (the default for nb201), cifar100, imagenet16-120 or a file"
    )
    strategy: str = setting(
        "mfnas", "mfnas, mfnas-bayes, evolution, local-search, reinforce, hyperband or random"
    )
    budget: Count | None = setting(None, "trials in all; scales the candidates (default: 65)")
    max_params: Bound | None = setting(None, "never propose a network with more parameters")
    max_macs: Bound | None = setting(None, "never propose a network with more MACs an image")
    candidates: tuple[Count, ...] | None = setting(None, "trials a round (default: 30 20 10 5)")
    epochs: tuple[Count, ...] | None = setting(None, "epochs a round (default: 30 60 70 80)")
    epsilons: tuple[Fraction, ...] | None = setting(
        None, "each round's chance of a random candidate (default for mfnas: 1 0.6 0.5 0.25)"
    )
    parallel: Count | None = setting(
        None, "candidates proposed at a time (default: a whole round for mfnas, otherwise 1)"
    )
    promote: Fraction = setting(0.2, "share of a later round that trains the best so far further")
    valid_fraction: Annotated[float, Meta(gt=0, le=0.9)] | None = setting(
        None, "share of the training images that validates (default: 0.5 nb201, 0.4 darts)"
    )

    def build_space(self) -> spaces.Space:
        build = spaces.nb201 if self.space == "nb201" else spaces.darts
        return build(nodes=self.nodes) if self.ops is None else build(self.ops, self.nodes)

    def skeleton(
        self, classes: int = 10, image_shape: tuple[int, int, int] = (32, 32, 3)
    ) -> Skeleton:
        return Skeleton(
            self.cells or SEARCH_CELLS[self.space],
            self.channels or SEARCH_CHANNELS,
            classes,
            image_shape,
        )

    @property
    def bounds(self) -> dict[Measure, int]:
        given: dict[Measure, int | None] = {"params": self.max_params, "macs": self.max_macs}
        return {measure: bound for measure, bound in given.items() if bound is not None}
