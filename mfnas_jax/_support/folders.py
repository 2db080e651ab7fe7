"""An output folder that one process writes at a time, and that the same command resumes."""

import csv
import errno
import io
import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from mfnas_jax._support.versions import versions
from mfnas_jax.errors import InputError, Stopped

FORMAT = 2
CONFIG = "config.json"
RESULT = "result.json"
JOURNAL = "trials.jsonl"
CHECKPOINTS = "checkpoints"
MODEL = "model.npz"
SEARCHED = "searched.npz"
MISTAKES = "mistakes.npz"
RUN_FILES = CONFIG, JOURNAL, RESULT, CHECKPOINTS, MODEL, SEARCHED, MISTAKES

_IMPLIED = {"metric": "accuracy", "direction": "maximize", "promote": 0.2, "distil": True}
"""Settings that earlier runs did not record, at values that let them resume."""


class _Cell(msgspec.Struct):
    genotype: str


class _SearchResult(msgspec.Struct):
    best: _Cell
    trials: int
    elapsed: float


class _TrainResult(_Cell):
    test_accuracy: float | None
    test_images: int
    params: int
    macs: int
    class_names: list[str]
    losses: list[float]


class _AutoResult(_TrainResult):
    latency_ms: float
    mirrored: bool
    seconds: float
    epochs: float
    plan: dict[str, Any]
    comparison: dict[str, Any] | None
    playoff: list[_Cell]
    trials: list[_Cell]


class _CompareResult(msgspec.Struct):
    strategies: dict[str, dict[str, Any]]
    seeds: int


_RESULTS = {
    "search": _SearchResult,
    "train": _TrainResult,
    "auto": _AutoResult,
    "compare": _CompareResult,
}


def write_bytes(path: Path, content: bytes) -> None:
    """Replace a file whole, or not at all."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    text = json.dumps({"format": FORMAT, **content}, indent=2, allow_nan=False)
    write_bytes(path, f"{text}\n".encode())


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write a table that a spreadsheet shows as it is: accents intact, and no text a formula."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in chain([header], rows))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path, text.getvalue().encode("utf-8-sig", errors="replace"))


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that `write_json` wrote, without its format number."""
    return {name: value for name, value in _read(path).items() if name != "format"}


def _read(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path.parent} has no {path.name}") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise InputError(f"{path} was not written by mfnas-jax")
    if content["format"] > FORMAT:
        raise InputError(f"{path} was written by a newer mfnas-jax; upgrade to read it")
    return content


def read_config(folder: Path) -> dict[str, Any]:
    if not folder.is_dir():
        raise InputError(f"no such folder: {folder}")
    return read_json(folder / CONFIG)


def read_result(folder: Path) -> dict[str, Any]:
    if not (folder / RESULT).exists():
        raise InputError(f"the run in {folder} has not finished; its own command resumes it")
    result, command = read_json(folder / RESULT), str(read_config(folder).get("command"))
    try:
        msgspec.convert(result, _RESULTS.get(command, dict))
    except msgspec.ValidationError as error:
        raise InputError(
            f"{folder / RESULT} is damaged ({error}); the run's own command writes it again"
        ) from None
    return result


def intact_result(folder: Path) -> dict[str, Any]:
    """`read_result`, or nothing if it is missing or damaged: it can be made again from the rest."""
    try:
        return read_result(folder)
    except InputError:
        return {}


def run_format(folder: Path) -> int:
    """The format of the run in a folder, or of one that would begin there.

    A comparison's runs have its format, so that all of them split the data alike.
    """
    if (folder / CONFIG).is_file():
        return int(_read(folder / CONFIG)["format"])
    if folder.parent.name in ("searches", "trainings"):
        with suppress(InputError):
            if (outer := _read(folder.parent.parent / CONFIG)).get("command") == "compare":
                return int(outer["format"])
    return FORMAT


def fresh_name(label: str) -> Path:
    """Create `runs/LABEL-TIME`, with a number added if it exists."""
    stem = f"{label}-{time.strftime('%Y%m%d-%H%M%S')}"
    Path("runs").mkdir(exist_ok=True)
    attempt = 1
    while True:
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir()
        except FileExistsError:
            attempt += 1
        else:
            return path


@contextmanager
def claim(
    folder: Path,
    config: Mapping[str, Any],
    notes: Mapping[str, Any],
    grows_from: Mapping[str, Any] | None = None,
) -> Iterator[None]:
    """Lock a folder for a run. `notes` are stored beside its `config`.

    The stored config must equal `config`, or else `grows_from`, and is then replaced.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"another process is writing to {folder}") from None
    try:
        if (folder / CONFIG).exists():
            stored = _read(folder / CONFIG)
            grows = grows_from and stored.get("budget") == grows_from["budget"]
            _check_same(folder, stored, json.loads(json.dumps(grows_from if grows else config)))
            if grows:
                write_json(folder / CONFIG, {**stored, **config})
        else:
            for name in RUN_FILES:
                if (folder / name).exists():
                    raise InputError(f"{folder} has {name} but no {CONFIG}; choose another folder")
            content = {**config, **notes, "versions": versions()}
            write_json(folder / CONFIG, {"format": run_format(folder), **content})
        yield
    except KeyboardInterrupt as interrupt:
        stopped = Stopped(folder)
        stopped.__notes__ = getattr(interrupt, "__notes__", [])
        raise stopped from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        advice = f"nothing is lost, so free some and resume the run in {folder}"
        raise OSError(f"{error.strerror}; {advice}") from None
    finally:
        lock.release()


def _check_same(folder: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    changed = [
        name
        for name, value in wanted.items()
        if value not in (stored.get(name), stored.get(name, _IMPLIED.get(name)))
    ]
    if changed:
        shown = ["command"] if "command" in changed else changed
        differences = "; ".join(
            f"{name} was {json.dumps(stored.get(name))}, now {json.dumps(wanted[name])}"
            for name in shown
        )
        raise InputError(f"{folder} holds a different run ({differences}); choose another folder")
