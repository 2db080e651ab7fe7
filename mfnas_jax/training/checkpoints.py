"""Orbax checkpoints of one training, of which only the latest is kept."""

import errno
import logging
import os
import shutil
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import jax
import numpy as np

from mfnas_jax._support.folders import FORMAT
from mfnas_jax.errors import InputError, one_line
from mfnas_jax.training.step import TrainState

logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs the errors that it also raises
_OVERHEAD_BYTES = 2**18


def _orbax() -> Any:
    """It is slow to import, so a new training takes its first steps without it."""
    import orbax.checkpoint

    return orbax.checkpoint


def _open_manager(folder: Path) -> Any:
    ocp, host = _orbax(), jax.process_index()  # alone, even if it is one of several
    options = ocp.CheckpointManagerOptions(
        max_to_keep=1,
        create=False,
        cleanup_tmp_directories=True,
        enable_async_checkpointing=False,
        multiprocessing_options=ocp.options.MultiprocessingOptions(host, {host}),
    )
    return ocp.CheckpointManager(folder.resolve(), options=options)


def _disk_full() -> OSError:
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _checksum(tree: dict[str, Any]) -> np.ndarray:
    """Orbax checks its index of the arrays, but not the arrays themselves."""
    names = "losses", *TrainState._fields
    return np.array(
        [zlib.crc32(np.ascontiguousarray(tree[name]).data) for name in names], np.uint32
    )


class Checkpoints:
    """Saves in the background. A checkpoint becomes visible only when it is complete."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self._manager: Any = _open_manager(folder) if any(folder.iterdir()) else None
        # A thread of our own, so that Ctrl-C never lands in the middle of Orbax's start of a save.
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[bool] | None = None

    def save(self, state: TrainState, losses: list[float]) -> None:
        """`losses` has one entry an epoch, so its length is the position in the data."""
        self._finish()
        if shutil.disk_usage(self._folder).free < sum(x.nbytes for x in state) + _OVERHEAD_BYTES:
            raise _disk_full()  # before TensorStore's threads each print their own traceback
        tree = {"format": np.array([FORMAT]), "losses": np.array(losses), **state._asdict()}
        self._manager = self._manager or _open_manager(self._folder)
        self._writing = self._writer.submit(self._write, len(losses), tree)

    def _write(self, epoch: int, tree: dict[str, Any]) -> bool:
        arguments = _orbax().args.StandardSave(tree | {"checksum": _checksum(tree)})
        return bool(self._manager.save(epoch, args=arguments))

    def _finish(self) -> None:
        # TensorStore reports a full disk as a ValueError, which would pass for a bad candidate.
        if self._writing and (error := self._writing.exception()):
            if os.strerror(errno.ENOSPC) in str(error):
                raise _disk_full()
            raise OSError(f"cannot write a checkpoint in {self._folder}: {one_line(error)}")

    def restore(self) -> tuple[TrainState, list[float]] | None:
        if not self._manager or (epoch := self._manager.latest_step()) is None:
            return None
        try:
            tree = self._manager.restore(epoch, args=_orbax().args.StandardRestore())
            state = TrainState(*(np.asarray(tree[name]) for name in TrainState._fields))
            # The first release stored none.
            if "checksum" in tree and not np.array_equal(tree["checksum"], _checksum(tree)):
                raise ValueError("its content does not match its checksum")
        except Exception as error:  # Orbax and TensorStore raise many kinds
            raise InputError(
                f"the checkpoint in {self._folder} is damaged; delete that folder to train again "
                f"({one_line(error)})"
            ) from None
        return state, tree["losses"].tolist()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        at: TracebackType | None,
    ) -> None:
        self._writer.shutdown()
        if self._manager:
            self._manager.close()
        self._finish()
