"""An output folder that one process writes at a time, and that the same command resumes."""

import csv
import errno
import io
import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mfnas_jax.errors import InputError, Stopped

FORMAT = 1
CONFIG = "config.json"
RESULT = "result.json"
JOURNAL = "trials.jsonl"
CHECKPOINTS = "checkpoints"
MODEL = "model.npz"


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
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path.parent} has no {path.name}") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise InputError(f"{path} was not written by mfnas-jax")
    if content.pop("format") > FORMAT:
        raise InputError(f"{path} was written by a newer mfnas-jax; upgrade to read it")
    return content


def read_config(folder: Path) -> dict[str, Any]:
    if not folder.is_dir():
        raise InputError(f"no such folder: {folder}")
    return read_json(folder / CONFIG)


def read_result(folder: Path) -> dict[str, Any]:
    if not (folder / RESULT).exists():
        raise InputError(f"the run in {folder} has not finished; its own command resumes it")
    return read_json(folder / RESULT)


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
def claim(folder: Path, config: Mapping[str, Any], notes: Mapping[str, Any]) -> Iterator[None]:
    """Lock a folder for a run. `config` must equal the stored one; `notes` are stored beside it."""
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
            _check_same(folder, read_json(folder / CONFIG), json.loads(json.dumps(config)))
        else:
            for name in (JOURNAL, RESULT, CHECKPOINTS, MODEL):
                if (folder / name).exists():
                    raise InputError(f"{folder} has {name} but no {CONFIG}; choose another folder")
            write_json(folder / CONFIG, {**config, **notes})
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
    changed = [name for name in wanted if stored.get(name) != wanted[name]]
    if changed:
        shown = ["command"] if "command" in changed else changed
        differences = "; ".join(
            f"{name} was {json.dumps(stored.get(name))}, now {json.dumps(wanted[name])}"
            for name in shown
        )
        raise InputError(f"{folder} holds a different run ({differences}); choose another folder")
