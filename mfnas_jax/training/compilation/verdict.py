"""Check the tuned step against the plain one, once for each kind of card."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mfnas_jax._support.display import Say
from mfnas_jax.errors import one_line
from mfnas_jax.models.layout import Layout
from mfnas_jax.training.compilation import cache
from mfnas_jax.training.compilation.options import RUN_ONCE, usable

Gradients = Callable[[np.ndarray], tuple[Any, Any]]
"""From `params` to the loss and the gradient on one fixed batch."""

_TOLERANCES = np.array([0.01, 0.05])  # of the loss and the gradient, besides rounding's share
_ROUNDINGS = 3
_REPEATS = 3  # kernels that race do not go wrong every time
_CHECKING = threading.Lock()
_problems: dict[Path, str] = {}


def is_out_of_memory(error: Exception) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error)


def _path(kind: str, dtype: Any, device: Any) -> Path:
    return cache.folder_of(device) / f"verdict-{cache.digest(kind, dtype, cache.source_digest())}"


def has_failed(kind: str, dtype: Any, device: Any) -> bool:
    """As far as this process knows. It runs nothing, so any thread may ask."""
    return bool(_problems.get(_path(kind, dtype, device)))


def _differences(found: tuple[Any, Any], expected: tuple[Any, Any]) -> np.ndarray:
    pairs = zip(jax.device_get(found), jax.device_get(expected), strict=True)
    return np.array([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])


@dataclass(frozen=True)
class Check:
    """Both functions compile when first called. `plain` is given the compiler's options.

    `ahead` leaves the tuned program in the cache, and runs nothing.
    """

    kind: str  # programs of one kind share a verdict
    layout: Layout
    dtype: Any
    device: Any
    ahead: Callable[[], None]
    tuned: Callable[[], Gradients]
    plain: Callable[[dict[str, Any]], Gradients]

    def passes(self, say: Say) -> bool:
        """If it does not, a process says so once."""
        path = _path(self.kind, self.dtype, self.device)
        with _CHECKING:
            if path not in _problems:
                with cache.making(path):
                    if (stored := cache.read(path)) is None:
                        say("Checking the tuned step against the plain one, once for this card")
                        cache.write(path, stored := self._problem().encode())
                _problems[path] = stored.decode()
                if stored:
                    say(
                        "Using the plain, slower step, since the tuned one failed its check "
                        f"({_problems[path]}); delete {path} to check again"
                    )
        return not _problems[path]

    def _params(self) -> np.ndarray:
        """With the biases raised, so that rounding switches few ReLUs.

        At its usual start, a deep network's gradient in bfloat16 can be mostly rounding.
        """
        named = self.layout.named(*self.layout.initial(0))
        return self.layout.flatten({path: x + ("/bias" in path) for path, x in named.items()})[0]

    def _expected(self, params: np.ndarray, options: dict[str, Any]) -> tuple[Any, np.ndarray]:
        """The plain result, and how far it moves when the weights move by a rounding error."""
        gradients, epsilon = self.plain(options), float(jnp.finfo(self.dtype).eps)
        noise = np.random.default_rng(0).standard_normal(len(params), np.float32)
        expected = gradients(params)
        return expected, _differences(gradients(params * (1 + epsilon * noise)), expected)

    def _reference(self, params: np.ndarray) -> tuple[Any, np.ndarray]:
        try:
            return self._expected(params, usable(RUN_ONCE, self.device))
        except jax.errors.JaxRuntimeError:  # cuDNN may refuse a kernel that it did not choose
            return self._expected(params, {})

    def _problem(self) -> str:
        params = self._params()
        with ThreadPoolExecutor(1) as beside:
            beside.submit(self.ahead)  # if it raises, so does `tuned`
            expected, rounding = self._reference(params)
        try:
            gradients = self.tuned()
            found = [gradients(params) for _ in range(_REPEATS)]
            jax.block_until_ready(found)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return f"it raised {one_line(error)}"
        errors = np.max([_differences(step, expected) for step in found], axis=0)
        if (errors < _TOLERANCES + _ROUNDINGS * rounding).all():
            return ""
        return f"its loss is off by {errors[0]:.1%} and its gradient by {errors[1]:.0%}"
