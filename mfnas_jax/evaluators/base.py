"""What the search loop needs from an evaluator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from mfnas_jax.spaces import Genotype


class Job(NamedTuple):
    """One trial to run."""

    number: int
    genotype: Genotype
    epochs: int | None  # the total to reach; None where there is only one fidelity
    trained: int = 0  # the epochs that an earlier trial of this genotype reached


class Score(NamedTuple):
    valid_accuracy: float
    seconds: float | None = None  # a simulated cost; None means the time that the call took


class Evaluator(ABC):
    """Scores candidates. An exception fails one trial, unless it is among `fatal_errors`."""

    fatal_errors: tuple[type[Exception], ...] = ()

    @abstractmethod
    def score(self, job: Job) -> Score: ...

    def running(
        self, folder: Path | None, say: Callable[[str], None]
    ) -> AbstractContextManager[Any]:
        """Held open for the whole search. `say` takes progress lines."""
        return nullcontext()

    def size(self, genotype: Genotype) -> tuple[int | None, int | None]:
        """Parameters and MACs, where they are known."""
        return None, None

    def test_accuracy(self, genotype: Genotype, epochs: int | None) -> float | None:
        """Called once, for the winner, after the search has ended."""
        return None

    def expect(self, jobs: Sequence[Job]) -> None:  # noqa: B027
        """These jobs come next, in this order."""

    def keep_only(self, promotable: Callable[[], Collection[Genotype]]) -> None:  # noqa: B027
        """Whatever is stored for other genotypes will never be needed again."""
