"""Make a command from a settings dataclass: its flags, its help, and its one-line errors."""

import argparse
import dataclasses
import inspect
import os
import re
import shlex
import signal
import sys
import typing
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, NoReturn

from mfnas_jax._support.display import say
from mfnas_jax._support.settings import choices, field_types, load_settings, takes_list
from mfnas_jax._support.versions import __version__
from mfnas_jax.errors import InputError, SearchError, Stopped, unknown

_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_SUFFIXES: dict[type, dict[str, int]] = {int: {"k": 3, "K": 3, "M": 6, "G": 9}, float: {"%": -2}}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def parse_flags[S](name: str, cls: type[S], argv: Sequence[str]) -> S:
    parser = _Parser(
        prog=f"mfnas {name}",
        usage="%(prog)s" + "".join(f" {f.name.upper()}" for f in _positional(cls)) + " [options]",
        description=cls.__doc__,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    flags, types = ["--config"], field_types(cls)
    own_first = [name for base in cls.__mro__ for name in inspect.get_annotations(base)]
    for field in sorted(dataclasses.fields(cls), key=lambda f: own_first.index(f.name)):  # type: ignore[arg-type]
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
            action = "extend" if field.metadata["repeats"] else "store"
            parser.add_argument(flag, action=action, nargs=many, metavar=shown, help=text)
        flags.append(flag)
    parser.add_argument(
        "--config", metavar="FILE", help="a TOML file of settings; flags override it"
    )
    parser.add_argument("--version", action="version", version=f"mfnas-jax {__version__}")
    given, extra = parser.parse_known_args(argv)
    if extra:
        raise unknown("argument", extra[0].partition("=")[0], flags)
    values = {name: _numbers(value, types.get(name)) for name, value in vars(given).items()}
    return load_settings(cls, values)


def _number_type(annotation: Any) -> type | None:
    if annotation in (int, float):
        return annotation
    return next(filter(None, map(_number_type, typing.get_args(annotation))), None)


def _numbers(given: Any, annotation: Any) -> Any:
    if (kind := _number_type(annotation)) is None:
        return given
    if isinstance(given, str):
        return read_number(given, kind)
    # A comma parts a list's values, unless it could as well be inside one: 1,000 or 0,5.
    inside = _GROUPED if kind is int else re.compile(r"\d+,\d+")
    split = ([word] if inside.fullmatch(word) else word.rstrip(",").split(",") for word in given)
    return [text if "," in text else read_number(text, kind) for texts in split for text in texts]


def read_number(text: str, kind: type) -> Any:
    """A number as people type it. Other text is left for the settings to refuse.

    >>> [read_number(text, int) for text in ("007", "500,000", "1.5M", "5e5", "ten")]
    [7, 500000, 1500000, 500000, 'ten']
    >>> [read_number(text, float) for text in (".5", "+1.", "20%", "10m")]
    [0.5, 1.0, 0.2, '10m']
    """
    digits = text.replace(",", "") if _GROUPED.fullmatch(text) and kind is int else text
    exponent = _SUFFIXES[kind].get(digits[-1:], 0)
    with suppress(ArithmeticError):
        value = Decimal(digits[:-1] if exponent else digits).scaleb(exponent)
        if abs(value) < 2**64:
            return int(value) if kind is int and value == int(value) else float(value)
    return text


def _positional(cls: type) -> list[dataclasses.Field[object]]:
    return [field for field in dataclasses.fields(cls) if field.default is dataclasses.MISSING]


def _last_words(name: str, argv: Sequence[str], interrupt: KeyboardInterrupt) -> None:
    for line in ("Stopped.", *getattr(interrupt, "__notes__", ())):
        say(line)
    if isinstance(interrupt, Stopped):
        named = any(word.partition("=")[0] == "--out" for word in argv)
        words = [*argv, *([] if named else ["--out", str(interrupt.folder)])]
        say(f"To resume: python -m mfnas_jax.{name} {shlex.join(words)}")


def command[S](name: str, cls: type[S], run: Callable[[S], None]) -> Callable[..., int]:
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
