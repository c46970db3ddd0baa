"""What a thread or a coroutine waits for, read from the frames in which it waits.

So waiting records nothing, and costs nothing until someone looks. Before Python 3.13, reading a
frame's variables keeps their values until it returns. Only frames that would keep them anyway are
read: not `Invoker.run`, for one, which lets go of a call's arguments early.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from types import FrameType
from typing import Any

from shoal.wire.stacks import Wait
from shoal.worker.generator import ObjectRefGenerator
from shoal.worker.groups import Groups
from shoal.worker.objects import Objects
from shoal.worker.owned_streams import OwnedStreams
from shoal.worker.ownership.records import Entry
from shoal.worker.reading import entry_of
from shoal.worker.waiting import Waiter

_LISTED = 200
_MAX_FUTURES = 10_000


class Waits:
    """Use it under the lock."""

    def __init__(self, waiter: Waiter) -> None:
        self._entries: dict[int, Entry] = {}  # by the id of the future that stands for each
        for key in waiter.awaited:
            if isinstance(key, tuple) and (future := _captured(key[1], "future")) is not None:
                self._entries[id(future)] = entry_of(key[0])

    def of(self, frames: list[FrameType], task: Any = None) -> Wait | None:
        """`task` is the asyncio task that is suspended in these frames."""
        for frame in reversed(frames):
            if (wait := _in_shoal(frame) or self._in_standard_library(frame, task)) is not None:
                break
        else:
            wait = _for_all(self._behind([task]), None)
        return wait if wait.ids else None

    def _in_standard_library(self, frame: FrameType, task: Any) -> Wait | None:
        place = frame.f_globals.get("__name__"), frame.f_code.co_name
        if place == ("concurrent.futures._base", "result"):
            names = frame.f_locals
            return _for_all(self._behind([names.get("self")]), names["timeout"])
        if place == ("asyncio.tasks", "wait_for"):
            names = frame.f_locals
            awaited = names["fut"] if sys.version_info < (3, 12) else task
            return _for_all(self._behind([awaited]), names["timeout"])
        if place in (("asyncio.tasks", "_wait"), ("concurrent.futures._base", "wait")):
            names = frame.f_locals
            given = list(names["fs"]) if isinstance(names["fs"], set) else []  # not an iterator yet
            futures = [each for each in given if not each.done()]
            entries = self._behind(futures.copy())
            if names["return_when"] == "ALL_COMPLETED":
                return _for_all(entries, names["timeout"])
            wait = _for_some(entries, len(entries) - 1, names["timeout"])
            if not all(self._behind([each]) for each in futures):  # any other would end it too
                wait.needed = 0
            return wait
        return None

    def _behind(self, futures: list[Any]) -> list[Entry]:
        """Through tasks, and what `gather` returns."""
        entries: list[Entry] = []
        seen: set[int] = set()
        while futures and len(seen) < _MAX_FUTURES:
            if (future := futures.pop()) is None or id(future) in seen:
                continue
            seen.add(id(future))
            if id(future) in self._entries:
                entries.append(self._entries[id(future)])
            else:
                futures += [getattr(future, "_fut_waiter", None), *getattr(future, "_children", ())]
        return entries


def _in_shoal(frame: FrameType) -> Wait | None:
    code = frame.f_code
    if code is Objects.get_one.__code__:
        names = frame.f_locals
        return _for_all([entry_of(names["ref"])], names["timeout_s"])
    if code is Objects.get.__code__:
        names = frame.f_locals
        return _for_all(names.get("entries", ()), names["timeout_s"])
    if code is Objects.wait.__code__:
        names = frame.f_locals
        entries = list(map(entry_of, names["waitables"]))
        return _for_some(entries, len(entries) - names["wanted"], names["timeout_s"])
    if code is OwnedStreams.wait.__code__:
        names = frame.f_locals
        return _for_all([names["stream"].completion], names["timeout_s"])
    if code is ObjectRefGenerator.__anext__.__code__:
        return _for_all([entry_of(frame.f_locals["self"].completed())], None)
    if code is Groups.wait.__code__:
        names = frame.f_locals
        return Wait([names["group_id"]], 1, names["timeout_s"] is not None)
    return None


def _captured(function: Any, name: str) -> object:
    names = getattr(getattr(function, "__code__", None), "co_freevars", ())
    cells: Mapping[str, Any] = dict(zip(names, function.__closure__, strict=True)) if names else {}
    return cells[name].cell_contents if name in cells else None


def _for_all(entries: Iterable[Entry], timeout_s: float | None) -> Wait:
    return _for_some(entries, 0, timeout_s)


def _for_some(entries: Iterable[Entry], spare: int, timeout_s: float | None) -> Wait:
    """All but `spare` must come. Those that are too many to list are taken to be on their way."""
    missing = [each.id for each in entries if each.value is None]
    if len(missing) <= spare:
        return Wait([], 0)
    listed = missing[:_LISTED]
    return Wait(
        listed, max(len(listed) - spare, 0), timeout_s is not None, len(missing) - len(listed)
    )
