"""Locks, queues and threads among a moving actor's attributes, which pickle cannot take.

The new instance keeps those that its constructor has made, since its threads and tasks may be
waiting on them already, and is given what they held. Only the instance's own attributes count, and
the items of those that are plain containers: a lock inside another object often guards something
that must not be copied, such as a connection.
"""

from __future__ import annotations

import sys
import threading
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

LOCK, EVENT, SEMAPHORE, QUEUE, RUNNER, POOL, LOOP = range(7)
_KINDS = {
    **dict.fromkeys(("Lock", "RLock", "Condition"), LOCK),
    "Event": EVENT,
    **dict.fromkeys(("Semaphore", "BoundedSemaphore"), SEMAPHORE),
    **dict.fromkeys(("Queue", "LifoQueue", "PriorityQueue", "SimpleQueue"), QUEUE),
    **dict.fromkeys(("Thread", "Timer", "Task"), RUNNER),
    "ThreadPoolExecutor": POOL,
    "_UnixSelectorEventLoop": LOOP,
}
_MODULES = ("threading", "queue", "asyncio", "asyncio.unix_events", "concurrent.futures.thread")
_NATIVE = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}
_MAPPINGS = (dict, defaultdict, OrderedDict)
_SEQUENCES = (list, tuple, set, deque)

# An attribute's name, and for an item of it also its key or its index.
Place = tuple[Any, ...]


class Identity(NamedTuple):
    kind: int
    module: str
    name: str

    @property
    def is_async(self) -> bool:
        return self.module == "asyncio"


class Live(NamedTuple):
    value: Any
    place: Place
    identity: Identity

    @property
    def is_running(self) -> bool:
        if self.identity.kind != RUNNER:
            return False
        return not self.value.done() if self.identity.is_async else bool(self.value.is_alive())


def _identify(cls: type) -> Identity | None:
    name = _NATIVE.get(cls, cls.__name__)
    for module in _MODULES if name in _KINDS else ():
        if cls in _NATIVE or getattr(sys.modules.get(module), name, None) is cls:
            return Identity(_KINDS[name], module, name)
    return None


def find_live(attributes: Mapping[str, Any]) -> list[Live]:
    """Each once, at the first place that has it."""
    found: dict[int, Live] = {}
    for name, whole in attributes.items():
        for place, value in [((name,), whole), *(((name, k), v) for k, v in _items_of(whole))]:
            if (identity := _identify(type(value))) is not None:
                found.setdefault(id(value), Live(value, place, identity))
    return list(found.values())


def _items_of(whole: Any) -> Iterable[tuple[Any, Any]]:
    """None unless one is live. A container may be large, and a thread may be changing it."""
    if type(whole) in _MAPPINGS and any(map(_identify, set(map(type, whole.values())))):
        return list(whole.items())
    if type(whole) in _SEQUENCES and any(map(_identify, set(map(type, whole)))):
        return enumerate(list(whole))
    return ()


# In the old process


def take_items(queue: Live) -> list[Any]:
    """Empties it. They come in the order in which to put them."""
    value, items = queue.value, []
    with suppress(Exception):  # a thread has taken the last
        for _ in range(value.qsize()):
            items.append(value.get_nowait())
            if queue.identity.name != "SimpleQueue":
                value.task_done()
    return items[::-1] if queue.identity.name == "LifoQueue" else items


def put_items(queue: Any, items: Iterable[Any]) -> None:
    """Even beyond its bound, as a thread may have been filling it."""
    field = "_maxsize" if hasattr(queue, "_maxsize") else "maxsize"
    if bound := getattr(queue, field, 0):
        setattr(queue, field, 0)
    for item in items:
        queue.put_nowait(item)
    if bound:
        setattr(queue, field, bound)


def content_of(live: Live) -> Any:
    """For all but a queue."""
    if live.identity.kind == EVENT:
        return live.value.is_set()
    return live.value._value if live.identity.kind == SEMAPHORE else None  # noqa: SLF001


def recipe_of(live: Live) -> tuple[Any, ...] | None:
    """What it takes to make another, if the constructor makes none."""
    value, (kind, _, name) = live.value, live.identity
    if kind == QUEUE and name != "SimpleQueue":
        return (value.maxsize,)
    if kind == POOL or name == "BoundedSemaphore":
        return None
    if name != "Task":
        return None if kind == RUNNER and value.ident is None else ()
    if not value.done() or value.cancelled():
        return None, sys.modules["asyncio"].CancelledError()
    return (None, error) if (error := value.exception()) else (value.result(), None)


# In the new process


def renew(made: Mapping[Place, Live], place: Place, identity: Identity, recipe: Any) -> Any:
    """`made` has those of the constructor. A thread or a task that is not among them had ended."""
    if (own := made.get(place)) is not None and own.identity == identity:
        return own.value
    if recipe is None:
        raise TypeError(
            f"its attribute {place[0]!r} held a {identity.name}, and the constructor makes none. "
            "Make it there, or give the class __getstate__ and __setstate__."
        )
    if identity.kind == LOOP:
        return import_module("asyncio").get_event_loop()
    if identity.name == "Task":
        return import_module("asyncio").ensure_future(_end_with(*recipe))
    if identity.kind == RUNNER:
        ended = threading.Thread() if identity.name == "Thread" else threading.Timer(0, int)
        ended.start()
        ended.join()
        return ended
    return getattr(import_module(identity.module), identity.name)(*recipe)


async def _end_with(result: Any, error: BaseException | None) -> Any:
    if error is not None:
        raise error
    return result


def refill(live: Live, content: Any) -> None:
    value, kind = live.value, live.identity.kind
    if kind == EVENT:
        value.set() if content else value.clear()
    elif kind == SEMAPHORE:
        value._value = max(content - 1, 0)  # noqa: SLF001 (it has no public name)
        if content:
            value.release()  # which wakes a waiter
    elif kind == QUEUE:
        take_items(live)
        put_items(value, content)
