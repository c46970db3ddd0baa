"""Locks, queues and threads among a moving actor's attributes, which pickle cannot take.

The new instance keeps those that its constructor has made, since its threads and tasks may be
waiting on them already, and is given what they held. Only the instance's own attributes count: a
lock inside another object often guards something that must not be copied, such as a connection.
"""

from __future__ import annotations

import sys
import threading
from contextlib import ExitStack
from typing import Any

_LOCK_PATIENCE_S = 1.0
_LOCK, _EVENT, _SEMAPHORE, _QUEUE, _RUNNER = range(5)
_KINDS = {
    _LOCK: ("Lock", "RLock", "Condition"),
    _EVENT: ("Event",),
    _SEMAPHORE: ("Semaphore", "BoundedSemaphore"),
    _QUEUE: ("Queue", "LifoQueue", "PriorityQueue"),
    _RUNNER: ("Thread", "Task", "ThreadPoolExecutor"),
}
_MODULES = ("threading", "queue", "asyncio", "concurrent.futures.thread")
_NATIVE = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}


def _identify(value: object) -> tuple[int, str, str] | None:
    """Its kind, and the module and name of what makes one."""
    cls = type(value)
    name = _NATIVE.get(cls, cls.__name__)
    for kind, names in _KINDS.items():
        for module in _MODULES if name in names else ():
            if cls in _NATIVE or getattr(sys.modules.get(module), name, None) is cls:
                return kind, module, name
    return None


def is_live(value: object) -> bool:
    return _identify(value) is not None


class Renewal:
    def __init__(self, attribute: str, value: Any, locks: ExitStack) -> None:
        """A lock is taken until `locks` closes, so that no thread changes what it guards."""
        identity = _identify(value)
        assert identity is not None
        self._attribute, self._identity = attribute, identity
        self._content: Any = None
        kind, is_async = identity[0], identity[1] == "asyncio"
        if kind == _LOCK:
            if value.locked() if is_async else not value.acquire(timeout=_LOCK_PATIENCE_S):
                raise TypeError(f"its attribute {attribute!r} is a lock that is held.")
            if not is_async:
                locks.callback(value.release)
        elif kind == _EVENT:
            self._content = value.is_set()
        elif kind == _SEMAPHORE:
            self._content = value._value  # noqa: SLF001 (it has no public name)
        elif kind == _QUEUE:
            self._content = value.maxsize, list(value._queue if is_async else value.queue)  # noqa: SLF001

    def apply(self, value: Any) -> Any:
        """`value` is the attribute as the constructor has left it."""
        kind, module, name = self._identity
        if _identify(value) != self._identity:
            if kind in (_RUNNER, _SEMAPHORE):
                raise TypeError(
                    f"its attribute {self._attribute!r} was a {name}, and the constructor makes "
                    "none. Give the class __getstate__ and __setstate__."
                )
            value = getattr(__import__(module), name)(*self._content[:1] if kind == _QUEUE else ())
        if kind == _EVENT:
            value.set() if self._content else value.clear()
        elif kind == _SEMAPHORE:
            value._value = self._content  # noqa: SLF001
        elif kind == _QUEUE:
            while not value.empty():
                value.get_nowait()
                value.task_done()
            for item in self._content[1]:
                value.put_nowait(item)
        return value
