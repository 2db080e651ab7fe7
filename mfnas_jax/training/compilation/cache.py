"""The user's cache folder. Whatever goes wrong with it costs time only."""

import hashlib
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
import platformdirs
from filelock import FileLock

from mfnas_jax.training.compilation.options import user_flags

LIMIT = 2**31
"""Bytes. Above it, the files that were used longest ago are removed."""
_BLOCK = 4096  # the least that a file takes
_CHECKSUM = 32
_untrimmed = LIMIT  # bytes that this process has written since it last trimmed


def root() -> Path:
    home = os.environ.get("MFNAS_CACHE") or platformdirs.user_cache_path("mfnas-jax")
    return Path(home).expanduser().absolute() / "compiled"


def digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@cache
def _libraries() -> list[str]:
    names = ("jax", "nvidia", "flax", "optax", "llvmlite")
    found = (path.name for folder in sys.path for path in Path(folder).glob("*-info"))
    return sorted({name for name in found if name.lower().startswith(names)} | {jax.__version__})


@cache
def _processor() -> str:
    """A CPU's program uses every instruction of the processor that it was made on."""
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        return next((x for x in lines if x.startswith(("flags", "Features"))), platform.node())
    return platform.node()


@cache
def source_digest() -> str:
    """Changes with any code that could change a program, in a checkout as in a release."""
    return digest(*(file.read_bytes() for file in sorted(Path(__file__).parents[2].rglob("*.py"))))


def folder_of(device: Any) -> Path:
    """Where the files lie for this kind of card, these libraries and the user's own options."""
    options = user_flags(), jax.config.jax_enable_x64, jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    kind = _processor() if device.platform == "cpu" else device.device_kind
    return root() / digest(kind, device.client.platform_version, _libraries(), options)


def read(path: Path) -> bytes | None:
    """What `write` stored, unless it is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    checksum, content = stored[:_CHECKSUM], stored[_CHECKSUM:]
    return content if hashlib.sha256(content).digest() == checksum else None


def write(path: Path, content: bytes) -> None:
    """A reader that comes in the middle sees a damaged file, which is as good as none."""
    global _untrimmed
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(content).digest() + content)
    _untrimmed += len(content)
    if _untrimmed > LIMIT // 64:  # a CPU writes hundreds of small files
        _untrimmed = 0
        _trim()


def writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _trim() -> None:
    files = []
    for path in root().rglob("*"):
        with suppress(OSError):
            if path.is_file():
                status = path.stat()
                files.append((status.st_mtime, max(status.st_size, _BLOCK), path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        if (total := total + size) > LIMIT:
            with suppress(OSError):
                path.unlink()


@contextmanager
def making(path: Path, wait: bool = True) -> Iterator[bool]:
    """Keep other processes from making the same file. False if the lock was not had."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(f"{path}.lock", blocking=wait))
            held = True
        except (OSError, NotImplementedError):
            held = False
        yield held
