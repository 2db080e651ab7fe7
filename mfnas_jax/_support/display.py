"""Numbers and progress lines, as people read them."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.table import Table
from rich.text import Text

Say = Callable[[str], None]
"""Takes a line of progress."""

Advance = Callable[[float, str], None]
"""Takes an amount of work that has been done, and the text beside the bar."""


def say(line: str) -> None:
    """Progress goes to standard error, which leaves standard output to results."""
    print(f"{printable(line)}\n", end="", file=sys.stderr, flush=True)  # whole, among threads


def silent(line: str) -> None:
    """Stands in for `say`."""


def printable(text: str) -> str:
    """A user's text with its control characters spelled out, so that a terminal only shows it."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def labelled(lines: dict[str, str]) -> str:
    return "\n".join(f"{label:<14} {text}" for label, text in lines.items())


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Columns that line up, also where a character is two cells wide."""
    grid = Table.grid(padding=(0, 3))
    for row in rows:
        grid.add_row(*(Text(printable(text)) for text in row))
    lines = Console(width=10**4, force_jupyter=False).render_lines(grid, pad=False)
    return "\n".join("".join(part.text for part in line).rstrip() for line in lines)


@contextmanager
def progress_bar(speak: Say, total: float, done: float = 0) -> Iterator[Advance | None]:
    """A bar below the lines that `say` prints. There is none in a log, a pipe or a notebook."""
    if speak is not say or not sys.stderr.isatty():
        yield None
        return
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = BarColumn(), TextColumn("{task.description}", markup=False), TimeRemainingColumn()
    with Progress(
        *columns,
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=math.inf,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task("", total=total, completed=done)  # type: ignore[arg-type]
        yield lambda amount, text: bar.update(task, advance=amount, description=text)


def percent(fraction: float) -> str:
    """A reward that is no fraction, such as a negated loss, is shown as it is.

    >>> percent(0.915), percent(91.5), percent(-2.25)
    ('91.50%', '91.5', '-2.25')
    """
    return f"{100 * fraction:.2f}%" if 0 <= fraction <= 1 else f"{fraction:.6g}"


def time_unit(seconds: float) -> tuple[str, int]:
    """The largest unit that keeps a time above 2, and its length in seconds."""
    units = (("days", 86400), ("h", 3600), ("min", 60))
    return next(((unit, length) for unit, length in units if seconds >= 2 * length), ("s", 1))


def duration(seconds: float) -> str:
    """A time as people say it.

    >>> duration(0.04), duration(45), duration(7200 * 4)
    ('0.04 s', '45 s', '8.0 h')
    """
    unit, length = time_unit(seconds)
    digits = 2 if 0 < seconds < 0.1 else int(unit != "s" or seconds < 10)
    return f"{seconds / length:.{digits}f} {unit}"
