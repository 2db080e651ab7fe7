"""Work on several CPU cores: each has a *lane*, a thread that takes whole groups of a batch.

XLA's own threads gain little on layers as small as these. So a lane has a runtime to itself, stays
on its core, and waits for the others only where the groups share something.
"""

import itertools
import os
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

import jax
import numpy as np
from jax import Array

from mfnas_jax._support.hardware import core_limit, share_of, usable_cores
from mfnas_jax.training.allocator import keep_freed_memory
from mfnas_jax.training.compilation.options import sharding_on

type Sharing[T] = Generator[tuple[Any, Callable[[list[Any]], Any]], Any, T]
"""One group's work. It yields its part and how to pool all groups' parts, and is sent the pool."""

_POOL_SIZE = "PJRT_NPROC"
_STARTING = threading.Lock()


def _open_device(threads: int) -> Any:
    """A CPU whose programs start on the calling thread. Without it, lanes take turns on JAX's."""
    before = os.environ.get(_POOL_SIZE)
    os.environ[_POOL_SIZE] = str(threads)
    try:
        from jaxlib.xla_client import make_cpu_client

        client: Any = make_cpu_client(asynchronous=False, num_devices=1)
        return client.devices()[0]
    except (ImportError, TypeError, AttributeError):  # it is not part of JAX's public interface
        return jax.local_devices()[0]
    finally:
        del os.environ[_POOL_SIZE]
        os.environ.update({} if before is None else {_POOL_SIZE: before})


def _placer(device: Any) -> Callable[[np.ndarray], Array]:
    """`jax.device_put` takes longer than many a layer, so this goes round it while it can."""
    sharding = sharding_on(device)
    try:
        from jaxlib.xla_client import batched_device_put

        def put(x: np.ndarray) -> Any:
            shape = jax.core.ShapedArray(x.shape, x.dtype)
            return batched_device_put(shape, sharding, [x], [device], True)

        put(np.zeros(1, np.float32))
    except (ImportError, TypeError, AttributeError):
        return partial(jax.device_put, device=device)
    return put


class Lane:
    """A thread and a runtime, which keep to the `slots` among `total` equal shares of the cores."""

    def __init__(self, slots: tuple[int, ...], total: int) -> None:
        cores = {core for slot in slots for core in share_of(usable_cores(), slot, total)}

        def start() -> Any:
            with suppress(AttributeError, OSError):  # the runtime's threads inherit it
                os.sched_setaffinity(0, cores)
            return _open_device(len(slots))

        self.threads, self.thread = len(slots), ThreadPoolExecutor(1, f"lane{slots[0]}")
        self.device = self.thread.submit(start).result()
        self.put = _placer(self.device)


_lane = cache(Lane)


class Lanes:
    """The lanes for a batch of `groups`. `cores` numbers those that it may use; by default, all.

    Where there are more cores than groups, XLA's threads share a group's work.
    """

    def __init__(self, groups: int, cores: Sequence[int] | None = None) -> None:
        keep_freed_memory()
        with _STARTING:
            total = min(core_limit(), int(os.environ.get(_POOL_SIZE) or 0) or core_limit())
            cores = range(total) if cores is None else cores
            count = min(groups, len(cores))
            shares = np.resize(cores, (count, len(cores) // count)).tolist()
            self.each = [_lane(tuple(own), max(total, max(cores) + 1)) for own in shares]
        self.groups = groups
        self._shares = [share_of(range(groups), lane, count) for lane in range(count)]

    def load[T](
        self, load: Callable[[Any, Lane], T], programs: Sequence[Any]
    ) -> list[dict[Any, T]]:
        """Each lane's programs. One lane compiles each, and the others find it in the cache."""
        count, loaded = len(self.each), [dict[Any, T]() for _ in self.each]

        def one(turn: int) -> None:
            repeat, at = divmod(turn, len(programs))
            lane = (at + repeat) % count
            loaded[lane][programs[at]] = load(programs[at], self.each[lane])

        with ThreadPoolExecutor(sum(lane.threads for lane in self.each)) as pool:
            list(pool.map(one, range(count * len(programs))))
        return loaded

    def parts(self, batch: Any) -> list[Any]:
        """Each group's rows of a tree of arrays."""
        return [
            jax.tree.map(partial(share_of, worker=group, workers=self.groups), batch)
            for group in range(self.groups)
        ]

    def map[T](self, work: Callable[[int, list[Any]], list[T]], parts: Sequence[Any]) -> list[T]:
        """`work` is given a lane's number and its groups' parts. The results come back in order."""
        with _STARTING:  # lanes that took two jobs in different orders would wait for each other
            running = [
                lane.thread.submit(work, number, [parts[group] for group in own])
                for number, (lane, own) in enumerate(zip(self.each, self._shares, strict=True))
            ]
        return [result for lane in running for result in lane.result()]

    def in_step[T](
        self, begin: Callable[[int, list[Any]], list[Sharing[T]]], parts: Sequence[Any]
    ) -> list[T]:
        """As `map`, for groups that share. They must all yield equally often."""
        offers: list[Any] = [None] * self.groups
        inboxes, arrivals = [SimpleQueue[Any]() for _ in self.each], itertools.count(1)

        def tell_all(news: Any) -> None:
            for inbox in inboxes:
                inbox.put(news)

        def advance(lane: int, own: list[Any]) -> list[T]:
            results: list[T] = []
            try:
                works, pooled = list(zip(self._shares[lane], begin(lane, own), strict=True)), None
                while True:
                    for group, work in works:
                        try:
                            offers[group] = work.send(pooled)
                        except StopIteration as end:
                            results.append(end.value)
                    if results:
                        return results
                    if next(arrivals) % len(inboxes) == 0:  # the last to come
                        tell_all(offers[0][1]([part for part, _ in offers]))
                    if (pooled := inboxes[lane].get()) is None:
                        return []  # another lane has failed, and `map` raises its error
            except BaseException:
                tell_all(None)
                raise

        return self.map(advance, parts)


def mean_of(parts: Sequence[Any]) -> Any:
    """Added in order, so that the result does not depend on the lanes."""
    return sum(parts[1:], parts[0]) / len(parts)
