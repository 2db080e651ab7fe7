"""Progress lines with an estimate of the time left."""

import time
from collections.abc import Callable

from mfnas_jax.display import duration
from mfnas_jax.training.trainer import OnStep

_FIRST_LINE, _BETWEEN_LINES, _BETWEEN_EPOCHS = 5.0, 60.0, 2.0


class Pace:
    """Learns the time of an epoch over all the trainings that it follows."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._epochs = 0.0
        self._start: float | None = None
        self._last_line: float | None = None

    def follow(self, label: str, epochs: int, epochs_after: float = 0) -> OnStep:
        """A listener for one training, after which the run has `epochs_after` to go."""
        previous: float | None = None
        steps = 0

        def on_step(done: float, loss: float | None) -> None:
            nonlocal previous, steps
            now = time.monotonic()
            if self._start is None or (not self._epochs and steps == 1 and done % 1):
                self._start = now  # the very first step also compiles
            elif previous is not None:
                self._epochs += done - previous
            previous, steps = done, steps + 1
            if self._last_line is None:
                due = loss is not None or now - self._start > _FIRST_LINE
            else:
                due = now - self._last_line > (_BETWEEN_LINES if loss is None else _BETWEEN_EPOCHS)
            if due and self._epochs:
                self._last_line = now
                left = (epochs - done + epochs_after) * (now - self._start) / self._epochs
                state = (
                    f"{done:.2f}/{epochs}"
                    if loss is None
                    else f"{done:.0f}/{epochs}  loss {loss:.3f}"
                )
                self._say(f"{label}epoch {state}  about {duration(left)} left")

        return on_step
