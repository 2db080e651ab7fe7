"""Make a command from a settings dataclass: its flags, its help, and its one-line errors."""

import argparse
import dataclasses
import os
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeVar

from mfnas_jax.display import say
from mfnas_jax.errors import InputError, SearchError, Stopped, unknown
from mfnas_jax.settings import choices, field_types, load_settings, takes_list

S = TypeVar("S")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def parse_flags(name: str, cls: type[S], argv: Sequence[str]) -> S:
    parser = _Parser(
        prog=f"mfnas {name}",
        usage="%(prog)s" + "".join(f" {f.name.upper()}" for f in _positional(cls)) + " [options]",
        description=cls.__doc__,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    flags, types = ["--config"], field_types(cls)
    inherited = {name for base in cls.__bases__ for name in getattr(base, "__annotations__", ())}
    for field in sorted(dataclasses.fields(cls), key=lambda f: f.name in inherited):  # type: ignore[arg-type]
        annotation, flag = types[field.name], "--" + field.name.replace("_", "-")
        text = field.metadata["help"]
        if type(field.default) in (int, float, str):
            text += f" (default: {field.default})"
        many = "+" if takes_list(annotation) else None
        if field in _positional(cls):
            parser.add_argument(field.name, nargs=many, metavar=field.name.upper(), help=text)
        elif annotation is bool:
            parser.add_argument(flag, action="store_true", help=text)
        elif annotation == bool | None:
            parser.add_argument(flag, action=argparse.BooleanOptionalAction, help=text)
        else:
            shown = "|".join(choices(annotation)) or field.name.split("_")[-1].upper()
            parser.add_argument(flag, nargs=many, metavar=shown, help=text)
        flags.append(flag)
    parser.add_argument(
        "--config", metavar="FILE", help="a TOML file of settings; flags override it"
    )
    given, extra = parser.parse_known_args(argv)
    if extra:
        raise unknown("argument", extra[0].partition("=")[0], flags)
    return load_settings(cls, vars(given))


def _positional(cls: type) -> list[dataclasses.Field[object]]:
    return [field for field in dataclasses.fields(cls) if field.default is dataclasses.MISSING]


def _last_words(name: str, argv: Sequence[str], interrupt: KeyboardInterrupt) -> None:
    for line in ("Stopped.", *getattr(interrupt, "__notes__", ())):
        say(line)
    if isinstance(interrupt, Stopped):
        named = any(word.partition("=")[0] == "--out" for word in argv)
        words = [*argv, *([] if named else ["--out", str(interrupt.folder)])]
        say(f"To resume: python -m mfnas_jax.{name} {shlex.join(words)}")


def command(name: str, cls: type[S], run: Callable[[S], None]) -> Callable[..., int]:
    """A `main(argv)` that returns the exit status: 2 for bad input, 1 for a run without result.

    Without `argv` it is the process's own command, and treats SIGTERM as Ctrl-C.
    """

    def main(argv: Sequence[str] | None = None) -> int:
        words, status = sys.argv[1:] if argv is None else argv, 130

        def terminate(number: int, frame: object) -> None:
            nonlocal status
            status = 128 + number
            raise KeyboardInterrupt

        if argv is None:
            signal.signal(signal.SIGTERM, terminate)
        try:
            run(parse_flags(name, cls, words))
        except BrokenPipeError:  # the reader, such as `head`, has had enough
            sys.stdout = None
        except (InputError, SearchError, OSError, MemoryError) as error:
            say(f"error: {' '.join(str(error).splitlines())}")
            return 2 if isinstance(error, InputError) else 1
        except KeyboardInterrupt as interrupt:
            _last_words(name, words, interrupt)
            if argv is None:  # all is saved, and Python would wait for any compilation to end
                sys.stdout.flush()
                os._exit(status)
            return status
        return 0

    return main
