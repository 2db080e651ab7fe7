"""The default network, which `auto` trains if it does not search; and its teacher."""

import math
from collections.abc import Callable

from mfnas_jax.auto.problem import Problem
from mfnas_jax.auto.sizing import Limits, guessed_seconds, scaled, topped_up, widest
from mfnas_jax.models.stages import Design, Stage
from mfnas_jax.spaces.devices import INPUT_SHARES

_ABSENT = Stage(8, 0, "plain", "none")
_PLAIN_FROM = 65_000  # parameters
_NARROWEST = 28  # channels in the last stage. A network that would have fewer is cut otherwise.
_PARAMS_AN_IMAGE, _PARAMS_ANYWAY = 100, 150_000
_STEM_WIDTH = 8
_BODIES = {"separable": ((12, 2), (16, 3), (16, 3)), "residual": ((16, 2), (24, 2), (32, 2))}
"""The proportional width and the depth of each stage. Each halves the image."""


def _shape(block: str, side: float, deep: bool = True) -> Design:
    """Larger images are halved by the stem, and then shrunk."""
    extra = max(round(math.log2(side / 32)), 0)
    stem = Stage(_STEM_WIDTH, 1, "plain", "stride" if extra else "none")
    body = (Stage(width, depth if deep else 1, block, "max") for width, depth in _BODIES[block])
    return Design(max(0.5 ** max(extra - 1, 0), INPUT_SHARES[0]), (stem, *body, _ABSENT))


def _shapes(problem: Problem, block: str) -> list[Design]:
    """From the most accurate to the cheapest."""
    side = math.sqrt(math.prod(problem.dataset.image_shape[:2]))
    full, shallow = _shape(block, side), _shape(block, side, deep=False)
    shares = [s for s in INPUT_SHARES[::-1] if s < full.input_share and s * side >= 14]
    smaller = [full._replace(input_share=share) for share in shares]
    return [full, *smaller, shallow._replace(input_share=(smaller or [full])[-1].input_share)]


def smallest_design(problem: Problem) -> Design:
    return scaled(_shapes(problem, "separable")[-1], 0)


def _fitting(problem: Problem, limits: Limits, seconds_an_image: float) -> Callable[[Design], bool]:
    most = max(_PARAMS_AN_IMAGE * len(problem.learning), _PARAMS_ANYWAY)

    def fits(design: Design) -> bool:
        in_time = guessed_seconds(problem, design) <= seconds_an_image
        return in_time and problem.work(design).params <= most and limits.allow(design)

    return fits


def residual_design(problem: Problem, limits: Limits, seconds_an_image: float) -> Design | None:
    """The widest of residual blocks that fits, if any does. A teacher is always of this kind."""
    fits = _fitting(problem, limits, seconds_an_image)
    found = widest(_shapes(problem, "residual")[0], fits)
    return found and topped_up(found, fits)


def default_design(problem: Problem, limits: Limits, seconds_an_image: float) -> Design:
    """The widest that meets the limits and that trains that fast, by `guessed_seconds`.

    Separable blocks make the most of few parameters or MACs, and plain ones of a short time.
    """
    fits, found = _fitting(problem, limits, seconds_an_image), None
    plain = widest(_shapes(problem, "residual")[0], fits)
    if plain and problem.work(plain).params >= _PLAIN_FROM:
        return topped_up(plain, fits)
    for shape in _shapes(problem, "separable"):
        found = widest(shape, fits) or found
        if found and max(stage.width for stage in found.stages) >= _NARROWEST:
            break
    return topped_up(found, fits) if found else smallest_design(problem)
