"""A first-in, first-out queue that any task or actor can be given.

A reader waits in one call and takes in another. So a reader that has died, or has given up, while
it waited is never handed an item. When a drain moves the actor, those who wait are sent away
with nothing done, and call again.
"""

from __future__ import annotations

import asyncio
import queue
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic
from types import EllipsisType
from typing import Any

from shoal.actor_handle import ActorHandle, with_methods
from shoal.api import cancel, get, kill, remote, wait
from shoal.exceptions import RayError
from shoal.lifecycle import connected
from shoal.worker.object_ref import ObjectRef

# Each blocked caller holds a slot, and blocked readers must never keep a writer out.
_MAX_CALLERS = 1_000_000
# A caller that was woken and has not come back by then may be dead, so the others are woken.
_TURN_S = 0.1


class Empty(queue.Empty):
    pass


class Full(queue.Full):
    pass


class _Moving(RuntimeError):
    pass


class _Line:
    """Those who wait until `is_open()`, oldest first."""

    def __init__(self, is_open: Callable[[], object]) -> None:
        self._is_open = is_open
        self._waiting: OrderedDict[asyncio.Future[None], None] = OrderedDict()
        self._timer: asyncio.TimerHandle | None = None
        self._is_dismissed = False

    async def wait(self, timeout_s: float | None) -> None:
        if not self._is_open():
            if self._is_dismissed and timeout_s != 0:
                raise _Moving("The queue is moving to another node. Call again.")
            self._waiting[turn := asyncio.get_running_loop().create_future()] = None
            try:
                await asyncio.wait([turn], timeout=timeout_s)
            finally:
                self._waiting.pop(turn, None)

    def wake(self, count: int) -> None:
        for _ in range(min(count, len(self._waiting))):
            self._waiting.popitem(last=False)[0].set_result(None)
        if self._waiting and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_TURN_S, self._wake_the_rest)

    def dismiss(self) -> None:
        self._is_dismissed = True
        self.wake(len(self._waiting))

    def _wake_the_rest(self) -> None:
        self._timer = None
        if self._is_open():
            self.wake(len(self._waiting))


class _QueueActor:
    __shoal_movable__ = True

    def __init__(self, maxsize: int) -> None:
        self._maxsize = maxsize
        self._items: deque[Any] = deque()
        self._readers = _Line(self._items.__len__)
        self._writers = _Line(partial(self._has_room, 1))
        self._loop = asyncio.get_running_loop()
        if (inbox := connected().execution.inbox) is not None:
            inbox.before_moving.add(self._dismiss_callers)

    def __getstate__(self) -> dict[str, Any]:
        return {"items": self._items}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._items.extend(state["items"])

    def _dismiss_callers(self) -> bool:
        for line in self._readers, self._writers:
            self._loop.call_soon_threadsafe(line.dismiss)
        return True

    def _has_room(self, count: int) -> bool:
        return not 0 < self._maxsize < len(self._items) + count

    async def qsize(self) -> int:
        return len(self._items)

    async def put(self, item: Any, timeout_s: float | None = None) -> bool:
        for left_s in _time_left(timeout_s):
            await self._writers.wait(left_s)
            if await self.put_batch([item]):
                return True
        return False

    async def put_batch(self, items: list[Any]) -> bool:
        if not self._has_room(len(items)):
            return False
        self._items.extend(items)
        self._readers.wake(len(items))
        return True

    async def get(self, timeout_s: float | EllipsisType | None = ...) -> Any:
        """Waits and takes in one call.

        Ray Tune gives no timeout, and gets the item. Handles and clients of the first release give
        one, and get a list of one item or none.
        """
        if isinstance(timeout_s, EllipsisType):
            return (await self.get(None))[0]
        for left_s in _time_left(timeout_s):
            await self._readers.wait(left_s)
            if items := await self.get_batch(1):
                return items
        return []

    async def wait_for_item(self, timeout_s: float | None) -> None:
        with suppress(_Moving):
            await self._readers.wait(timeout_s)

    async def get_batch(self, count: int) -> list[Any]:
        """That many, or none."""
        if count > len(self._items):
            return []
        self._writers.wake(count)
        return [self._items.popleft() for _ in range(count)]

    async def give_back(self, items: list[Any]) -> None:
        self._items.extendleft(reversed(items))
        self._readers.wake(len(items))


_REMOTE_QUEUE = remote(_QueueActor).options(num_cpus=0, max_concurrency=_MAX_CALLERS)


class Queue:
    """Like `queue.Queue`. The items live in an actor, which `actor_options` configures."""

    def __init__(self, maxsize: int = 0, actor_options: dict[str, Any] | None = None) -> None:
        if not isinstance(maxsize, int):
            raise TypeError(f"maxsize must be an integer, not {maxsize!r}.")
        self.maxsize = maxsize
        actor = _REMOTE_QUEUE.options(**(actor_options or {})).remote(maxsize)
        self.actor: ActorHandle[Any] | None = actor

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.actor is not None:  # a stored handle may be older than these methods
            self.actor = with_methods(self.actor, "wait_for_item", "give_back")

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
        for left_s in _time_left(_patience_s(block, timeout)):
            with suppress(_Moving), _cancelling(self._open.put.remote(item, left_s)) as added:
                if get(added):
                    return
                raise Full

    async def put_async(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        for left_s in _time_left(_patience_s(block, timeout)):
            with suppress(_Moving), _cancelling(self._open.put.remote(item, left_s)) as added:
                if await added:
                    return
                raise Full

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        for left_s in _time_left(_patience_s(block, timeout)):
            with self._taking(1) as taken:
                if items := get(taken):
                    return items[0]
            if left_s != 0:
                with _cancelling(self._open.wait_for_item.remote(left_s)) as turn:
                    get(turn)
        raise Empty

    async def get_async(self, block: bool = True, timeout: float | None = None) -> Any:
        for left_s in _time_left(_patience_s(block, timeout)):
            with self._taking(1) as taken:
                if items := await taken:
                    return items[0]
            if left_s != 0:
                with _cancelling(self._open.wait_for_item.remote(left_s)) as turn:
                    await turn
        raise Empty

    @contextmanager
    def _taking(self, count: int) -> Iterator[ObjectRef[list[Any]]]:
        """If the caller is interrupted, what was on its way goes back to the front."""
        actor = self._open
        taken = actor.get_batch.remote(count)
        try:
            yield taken
        except BaseException as error:
            if not isinstance(error, RayError | GeneratorExit):
                actor.give_back.remote(taken)
            raise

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
        with self._taking(num_items) as taken:
            items: list[Any] = get(taken)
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


def _time_left(timeout_s: float | None) -> Iterator[float | None]:
    """For each attempt. The last one has 0."""
    while timeout_s is None:
        yield None
    deadline = monotonic() + timeout_s
    while (left_s := deadline - monotonic()) > 0:
        yield left_s
    yield 0


@contextmanager
def _cancelling(ref: ObjectRef[Any]) -> Iterator[ObjectRef[Any]]:
    """If the caller is interrupted, its call stops waiting."""
    try:
        yield ref
    except BaseException as error:
        if not isinstance(error, RayError | GeneratorExit | Full):
            cancel(ref)
        raise
