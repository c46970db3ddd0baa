"""A first-in, first-out queue that any task or actor can be given."""

from __future__ import annotations

import asyncio
import queue
from collections.abc import Iterable
from typing import Any

from shoal.actor_handle import ActorHandle
from shoal.api import cancel, get, kill, remote, wait
from shoal.worker.object_ref import ObjectRef

# Each blocked caller holds a slot, and blocked readers must never keep a writer out.
_MAX_CALLERS = 1_000_000


class Empty(queue.Empty):
    pass


class Full(queue.Full):
    pass


class _QueueActor:
    def __init__(self, maxsize: int) -> None:
        self._items: asyncio.Queue[Any] = asyncio.Queue(maxsize)

    async def qsize(self) -> int:
        return self._items.qsize()

    async def put(self, item: Any, timeout_s: float | None) -> bool:
        try:
            if self._items.full():
                await asyncio.wait_for(self._items.put(item), timeout_s)
            else:
                self._items.put_nowait(item)
        except asyncio.TimeoutError:
            return False
        return True

    async def get(self, timeout_s: float | None) -> list[Any]:
        """One item, or none."""
        if not self._items.empty():
            return [self._items.get_nowait()]
        try:
            return [await asyncio.wait_for(self._items.get(), timeout_s)]
        except asyncio.TimeoutError:
            return []

    async def put_batch(self, items: list[Any]) -> bool:
        if 0 < self._items.maxsize < self._items.qsize() + len(items):
            return False
        for item in items:
            self._items.put_nowait(item)
        return True

    async def get_batch(self, count: int) -> list[Any]:
        if count > self._items.qsize():
            return []
        return [self._items.get_nowait() for _ in range(count)]


_REMOTE_QUEUE = remote(_QueueActor).options(num_cpus=0, max_concurrency=_MAX_CALLERS)


class Queue:
    """Like `queue.Queue`. The items live in an actor, which `actor_options` configures."""

    def __init__(self, maxsize: int = 0, actor_options: dict[str, Any] | None = None) -> None:
        if not isinstance(maxsize, int):
            raise TypeError(f"maxsize must be an integer, not {maxsize!r}.")
        self.maxsize = maxsize
        actor = _REMOTE_QUEUE.options(**(actor_options or {})).remote(maxsize)
        self.actor: ActorHandle[Any] | None = actor

    @property
    def _open(self) -> ActorHandle[Any]:
        if self.actor is None:
            raise RuntimeError("The queue has been shut down.")
        return self.actor

    def qsize(self) -> int:
        size: int = get(self._open.qsize.remote())
        return size

    size = __len__ = qsize

    def empty(self) -> bool:
        return self.qsize() == 0

    def full(self) -> bool:
        return 0 < self.maxsize <= self.qsize()

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        if not _outcome(self._open.put.remote(item, _patience_s(block, timeout))):
            raise Full

    async def put_async(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        if not await _async_outcome(self._open.put.remote(item, _patience_s(block, timeout))):
            raise Full

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        return _only(_outcome(self._open.get.remote(_patience_s(block, timeout))))

    async def get_async(self, block: bool = True, timeout: float | None = None) -> Any:
        return _only(await _async_outcome(self._open.get.remote(_patience_s(block, timeout))))

    def put_nowait(self, item: Any) -> None:
        self.put(item, block=False)

    def get_nowait(self) -> Any:
        return self.get(block=False)

    def put_nowait_batch(self, items: Iterable[Any]) -> None:
        """Add all of them, or none."""
        batch = list(items)
        if not get(self._open.put_batch.remote(batch)):
            raise Full(f"Cannot add {len(batch)} items to this queue of maxsize {self.maxsize}.")

    def get_nowait_batch(self, num_items: int) -> list[Any]:
        """Take that many, or none."""
        if not isinstance(num_items, int):
            raise TypeError(f"num_items must be an integer, not {num_items!r}.")
        if num_items < 0:
            raise ValueError(f"num_items must be 0 or more, not {num_items}.")
        items: list[Any] = get(self._open.get_batch.remote(num_items))
        if len(items) < num_items:
            raise Empty(f"Cannot get {num_items} items: the queue has fewer.")
        return items

    def shutdown(self, force: bool = False, grace_period_s: float = 5) -> None:
        """End the queue's actor, for everyone. Its items are lost."""
        actor, self.actor = self.actor, None
        if actor is not None:
            if not force:
                wait([actor.__ray_terminate__.remote()], timeout=grace_period_s)
            kill(actor)


def _patience_s(block: bool, timeout: float | None) -> float | None:
    if block and timeout is not None and not timeout >= 0:
        raise ValueError("'timeout' must be a non-negative number")
    return timeout if block else 0


def _only(items: list[Any]) -> Any:
    if not items:
        raise Empty
    return items[0]


def _outcome(ref: ObjectRef[Any]) -> Any:
    try:
        return get(ref)
    except KeyboardInterrupt:
        cancel(ref)  # or an abandoned `get` would swallow the next item
        raise


async def _async_outcome(ref: ObjectRef[Any]) -> Any:
    try:
        return await ref
    except asyncio.CancelledError:
        cancel(ref)
        raise
