"""What a comparison returns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mfnas_jax.comparison.statistics import SIGNIFICANCE, Difference, Spread


@dataclass(frozen=True, eq=False)
class Entry(ABC):
    """One strategy's searches on one table, objective or set of images."""

    strategy: str
    table: str

    @abstractmethod
    def spreads(self) -> dict[str, Spread]:
        """Of each measure, over the seeds."""

    @staticmethod
    @abstractmethod
    def text(entries: Sequence[Any]) -> str:
        """Entries of one table, side by side."""


@dataclass(frozen=True, repr=False)
class Comparison[E: Entry]:
    """It prints as the command's summary."""

    entries: Sequence[E]
    differences: Sequence[Difference]
    folder: Path | None = None

    @property
    def tables(self) -> list[str]:
        return list(dict.fromkeys(entry.table for entry in self.entries))

    def on(self, table: str) -> list[E]:
        return [entry for entry in self.entries if entry.table == table]

    def label(self, entry: Entry) -> str:
        return f"{entry.strategy} on {entry.table}" if len(self.tables) > 1 else entry.strategy

    def to_frame(self) -> Any:
        """The spread of each table's, strategy's and measure's values, as a pandas data frame."""
        import pandas  # the `notebooks` extra

        index = ["table", "strategy", "measure"]
        rows = [(e.table, e.strategy, m, *s) for e in self.entries for m, s in e.spreads().items()]
        return pandas.DataFrame(rows, columns=[*index, *Spread._fields]).set_index(index)

    def __repr__(self) -> str:
        parts = []
        for table in self.tables:
            title, entries = f"{table}\n" * (len(self.tables) > 1), self.on(table)
            verdicts = [verdict(found) for found in self.differences if found.table == table]
            parts += [title + entries[0].text(entries), "\n".join(verdicts)]
        if self.differences:
            parts.append(
                f"Significant is p < {SIGNIFICANCE}, by Wilcoxon's test with Holm's correction."
            )
        return "\n\n".join(filter(None, parts))


def verdict(difference: Difference) -> str:
    _, better, worse, p_value, significant = difference
    shown = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
    if significant:
        return f"{better} is significantly better than {worse} ({shown})"
    return f"{better} and {worse} do not differ significantly ({shown})"
