"""Typed settings, from defaults, a TOML file, and flags or keyword arguments, in that order."""

import dataclasses
import os
import tomllib
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from mfnas_jax.errors import InputError, unknown

Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Bound = Annotated[int, Meta(ge=1)]
Seed = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]
Fraction = Annotated[float, Meta(ge=0, le=1)]


def setting(default: Any, help: str, repeats: bool = False) -> Any:
    """A dataclass field with its text for `--help`. If its flag `repeats`, the values add up."""
    return dataclasses.field(default=default, metadata={"help": help, "repeats": repeats})


def field_types(cls: type) -> dict[str, Any]:
    return typing.get_type_hints(cls, include_extras=True)


def takes_list(annotation: Any) -> bool:
    return any(typing.get_origin(t) is tuple for t in (annotation, *typing.get_args(annotation)))


def choices(annotation: Any) -> list[str]:
    """The values of the `Literal` in an annotation, if it has one."""
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [value for inner in typing.get_args(annotation) for value in choices(inner)]


def load_settings[S](cls: type[S], values: Mapping[str, Any]) -> S:
    """Build a settings dataclass from `values`, over those in the file `values["config"]`."""
    given = dict(values)
    file = given.pop("config", None)
    from_file = {} if file is None else _checked(cls, _read_toml(Path(_plain(file))), f"{file}: ")
    return cls(**from_file | _checked(cls, given, ""))


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _checked(cls: type, values: Mapping[str, Any], where: str) -> dict[str, Any]:
    types, checked = field_types(cls), {}
    for key, given in values.items():
        name = key.replace("-", "_")
        if name not in types:
            raise InputError(f"{where}{unknown('setting', key, types)}")
        if name in checked:
            raise InputError(f"{where}{name} is set twice")
        value = _plain(given)
        if isinstance(value, str) and not value.strip():
            raise InputError(f"{where}{name} is empty")
        if takes_list(types[name]) and value is not None and not isinstance(value, list):
            value = [value]
        try:
            checked[name] = msgspec.convert(value, types[name], strict=False)
        except msgspec.ValidationError as error:
            expected = str(error).replace("`", "").replace(" | null", "").split(", got")[0]
            expected = expected.split(" - at")[0].lower()
            if known := choices(types[name]):
                raise InputError(f"{where}{unknown(name, str(given), known)}") from None
            raise InputError(f"{where}{name} cannot be {given!r:.80}: {expected}") from None
    return checked


def _plain(value: Any) -> Any:
    """Paths and NumPy values as the built-in types that they stand for.

    No shell has expanded a `~` in a file or in a call, and only a path would begin with one.
    """
    if isinstance(value, str | os.PathLike):
        return os.path.expanduser(value)  # noqa: PTH111 - a `Path` would drop a leading "./"
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list | tuple | range) else value
