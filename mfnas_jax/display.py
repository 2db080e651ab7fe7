"""Numbers and progress lines, as people read them."""

import sys


def say(line: str) -> None:
    """Progress goes to standard error, which leaves standard output to results."""
    print(printable(line), file=sys.stderr, flush=True)


def silent(line: str) -> None:
    """Stands in for `say`."""


def printable(text: str) -> str:
    """A user's text with its control characters spelled out, so that a terminal only shows it."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def labelled(lines: dict[str, str]) -> str:
    return "\n".join(f"{label:<14} {text}" for label, text in lines.items())


def percent(fraction: float) -> str:
    return f"{100 * fraction:.2f}%"


def duration(seconds: float) -> str:
    """A time in the largest unit that keeps it above 2.

    >>> duration(45), duration(7200 * 4)
    ('45 s', '8.0 h')
    """
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
