"""Progress lines with an estimate of the time left."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mfnas_jax._support.display import Say, duration
from mfnas_jax.errors import TimeUp
from mfnas_jax.training.trainer import OnStep

_FIRST_LINE, _BETWEEN_LINES, _BETWEEN_EPOCHS = 5.0, 60.0, 2.0
_LONG_WAIT = 3.0


class Progress:
    """Learns the time of an epoch over all the trainings that it follows.

    It is one of `workers` that share the run, and ends a training when no seconds are left.
    `compilers` is the number of candidates that compile at a time, or 0 if the first compiles
    nearly all that the others need.
    """

    def __init__(
        self,
        say: Say,
        workers: int = 1,
        seconds_left: Callable[[], float] = lambda: math.inf,
        compilers: int = 0,
    ) -> None:
        self._say, self._workers, self._seconds_left = say, workers, seconds_left
        self._epochs, self._compilers = 0.0, compilers
        self._waits: list[float] = []
        self._start: float | None = None
        self._last_line: float | None = None

    @contextmanager
    def compiling(self, label: str = "") -> Iterator[None]:
        """Around the wait for a training's program, which is announced if it is long."""
        start = time.monotonic()
        line = threading.Timer(_LONG_WAIT, self._say, [f"{label}compiling"])
        line.start()
        try:
            yield
        finally:
            line.cancel()
            self._waits.append(time.monotonic() - start)
            if self._start is not None:
                self._start += self._waits[-1]

    def _wait_a_training(self) -> float:
        """The first candidate compiles alone, and the others on all compilers at once."""
        waits = self._waits if self._compilers else self._waits[1:]
        return sum(waits) / max(len(waits), self._compilers, 1)

    def follow(self, label: str, epochs: int, after: Sequence[int] = ()) -> OnStep:
        """A listener for one training. `after` has the epochs of each that the run still holds."""
        previous: float | None = None
        steps = 0

        def on_step(done: float, loss: float | None) -> None:
            nonlocal previous, steps
            if self._seconds_left() <= 0:
                raise TimeUp
            now = time.monotonic()
            if self._start is None or (not self._epochs and steps == 1 and done % 1):
                self._start = now  # the very first step also compiles
            elif previous is not None:
                self._epochs += done - previous
            previous, steps = done, steps + 1
            if self._last_line is None:
                due = loss is not None or now - self._start > _FIRST_LINE
            else:
                pause = _BETWEEN_LINES if loss is None else _BETWEEN_EPOCHS
                due = now - self._last_line > pause * self._workers
            if due and self._epochs:
                self._last_line = now
                to_go = epochs - done + sum(after) / self._workers
                waits = len(after) / self._workers * self._wait_a_training()
                left = to_go * (now - self._start) / self._epochs + waits
                left = min(left, self._seconds_left())
                state = (
                    f"{done:.2f}/{epochs}"
                    if loss is None
                    else f"{done:.0f}/{epochs}  loss {loss:.3f}"
                )
                self._say(f"{label}epoch {state}  about {duration(left)} left")

        return on_step
