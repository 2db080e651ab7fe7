"""The hosts of one training, joined by `jax.distributed`. They need no shared disk."""

import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from mfnas_jax._support.hardware import share_of, visible_gpus
from mfnas_jax.errors import InputError, SearchError, one_line


class Hosts(NamedTuple):
    number: int = 0
    total: int = 1

    @property
    def is_first(self) -> bool:
        return self.number == 0

    def share(self, batch_size: int) -> slice:
        """This host's rows of a batch."""
        each = batch_size // self.total
        return slice(self.number * each, (self.number + 1) * each)

    def from_first[T](self, tree: T) -> T:
        """The first host's value. All give arrays of the same shapes."""
        return multihost_utils.broadcast_one_to_all(tree) if self.total > 1 else tree

    @contextmanager
    def together(self, same: Any = None) -> Iterator[None]:
        """If the block fails on one host, or `same` differs, all stop; none is left waiting."""
        if self.total == 1:
            yield
            return
        digest, failed = zlib.crc32(json.dumps(same).encode()), True
        try:
            yield
            failed = False
        finally:
            failures, digests = multihost_utils.process_allgather(
                np.array([failed, digest], "u4")
            ).T
        if failures.any():
            raise SearchError(f"host {failures.argmax()} stopped; its own output says why")
        if (differs := digests != digests[0]).any():
            raise InputError(f"host {differs.argmax()} has other settings or data than host 0")


ALONE = Hosts()


def _own_gpus() -> list[int] | None:
    """This process's share of the GPUs that it sees. None leaves the choice to JAX.

    Under Slurm and Open MPI, JAX would take the one card whose number is the process's rank on
    its node, even if it is the node's only process, or has been shown only its own card.
    """
    variables, cards = os.environ, len(visible_gpus())
    if not cards or "JAX_LOCAL_DEVICE_IDS" in variables:
        return None
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in variables:
        rank, here = (int(variables[f"OMPI_COMM_WORLD_LOCAL_{name}"]) for name in ("RANK", "SIZE"))
    elif "SLURM_STEP_TASKS_PER_NODE" in variables:
        listed = variables["SLURM_STEP_TASKS_PER_NODE"]  # such as 2(x3),1
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", listed)
        each_node = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
        rank, here = int(variables["SLURM_LOCALID"]), each_node[int(variables["SLURM_NODEID"])]
    else:
        rank, here = 0, 1
    return list(share_of(range(cards), rank, here))


def join_hosts(coordinator: str | None, total: int | None, number: int | None) -> Hosts:
    """Wait for the other hosts. Call this before anything else starts JAX."""
    if (coordinator, total, number) == (None, None, None):
        return ALONE
    address = None if coordinator == "auto" else coordinator
    if coordinator is None or (address and (total is None or number is None)):
        raise InputError("give coordinator, hosts and host together, or coordinator auto")
    if address and not address.rpartition(":")[2].isdecimal():
        raise InputError(f"coordinator must be HOST:PORT or auto, not {address!r}")
    if total and number and number >= total:
        raise InputError(f"{total} hosts are numbered from 0 to {total - 1}, so none is {number}")
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        jax.distributed.initialize(address, total, number, _own_gpus())
    except (ValueError, RuntimeError) as error:
        raise InputError(f"cannot join the other hosts: {one_line(error)}") from None
    return Hosts(jax.process_index(), jax.process_count())
