"""The errors that are meant for people: a command prints them as one line."""

import difflib
from collections.abc import Iterable
from pathlib import Path


class InputError(ValueError):
    """A setting, a file or a value from the user cannot be used."""


class SearchError(RuntimeError):
    """A search or a training ran and has no result."""


class TimeUp(BaseException):
    """A search's wall-clock budget is spent. Not an `Exception`, which would fail one trial."""


class Stopped(KeyboardInterrupt):
    """An interrupted run, which resumes from `folder`."""

    def __init__(self, folder: Path) -> None:
        super().__init__(f"the same settings with out={str(folder)!r} resume the run")
        self.folder = folder


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not in `known`, with the nearest one that is."""
    choices = list(known)
    near = difflib.get_close_matches(name, choices, n=1)
    hint = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(choices)}"
    return InputError(f"unknown {kind} {name[:80]!r}; {hint}")


def one_line(error: BaseException) -> str:
    """An exception's type and message, short enough for a journal or a terminal line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}".removesuffix(": ")
