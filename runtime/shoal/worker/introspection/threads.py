"""This process's threads and coroutines: where each is, for which call, and what it waits for."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from inspect import CO_COROUTINE
from itertools import islice
from types import FrameType
from typing import Any

from shoal.model.ids import ProcessId
from shoal.wire.stacks import Call, Frame, Process, Thread
from shoal.worker.execution.context import Execution
from shoal.worker.execution.inbox import Invocation
from shoal.worker.interrupts import frames_from
from shoal.worker.introspection.waits import Waits
from shoal.worker.waiting import Waiter

_MAX_COROUTINES = 2000
_MAX_IN_LINE = 5000
# The frames that have a running call in their `invocation`, besides the main thread's.
_CALL_FRAMES = {
    ("shoal.worker.execution.actor_runner", "_run_on_thread"),
    ("shoal.worker.execution.async_lane", "_run"),
}
_CONSTRUCTOR_FRAME = ("shoal.worker.execution.async_lane", "construct")
_PROMPT_FRAME = ("shoal.worker.introspection.stops", "readline")
_LOOP_FRAME = ("asyncio.base_events", "run_forever")


def describe(own_id: ProcessId, job_id: ProcessId, execution: Execution, waiter: Waiter) -> Process:
    """Under the lock."""
    waits, actor = Waits(waiter), execution.actor
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    stacks = {ident: outermost_first(frame) for ident, frame in current_frames().items()}
    threads = []
    for ident, frames in stacks.items():
        call = _call_in(frames, execution)
        if ident == threading.main_thread().ident:
            call = _on_main_thread(execution)
        name = _text(names.get(ident, f"Thread {ident}"))
        threads.append(Thread(name, plain(frames), call, waits.of(frames)))
        threads[-1].is_in_debugger = _PROMPT_FRAME in map(_place, frames)
    coroutines = [each for frames in stacks.values() for each in _suspended_under(frames)]
    for task, frames in coroutines[:_MAX_COROUTINES]:
        call, wait = _call_in(frames, execution), waits.of(frames, task)
        threads.append(Thread(_text(task.get_name()), plain(frames), call, wait, True))
    arrived = list(execution.inbox.active.values()) if execution.inbox else []
    in_line = islice((each.call.task_id for each in arrived if not each.started_at), _MAX_IN_LINE)
    left_out = len(coroutines) - _MAX_COROUTINES
    return Process(
        own_id, job_id, os.getpid(), not execution.is_worker, actor.id if actor else None,
        threads, list(in_line), note=f"{left_out} more coroutines are left out." * (left_out > 0),
    )  # fmt: skip


def current_frames() -> dict[int, FrameType]:
    """Without the caller's own, which would hold itself in a cycle, and all the others with it."""
    frames = sys._current_frames()  # noqa: SLF001
    frames[threading.get_ident()] = sys._getframe(2)
    return frames


def outermost_first(frame: FrameType) -> list[FrameType]:
    return list(frames_from(frame))[::-1]


def plain(frames: list[FrameType]) -> list[Frame]:
    return [
        Frame(_text(each.f_code.co_name), _text(each.f_code.co_filename), each.f_lineno or 0)
        for each in frames
    ]


def _text(name: str) -> str:
    """A path or a name need not be UTF-8."""
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


def _place(frame: FrameType) -> tuple[object, str]:
    return frame.f_globals.get("__name__"), frame.f_code.co_name


def _on_main_thread(execution: Execution) -> Call | None:
    if execution.actor and execution.constructing and not execution.actor.is_async:
        return _constructor(execution)
    return _call(running, execution) if (running := execution.running) else None


def _call_in(frames: list[FrameType], execution: Execution) -> Call | None:
    for frame in frames:
        if (place := _place(frame)) in _CALL_FRAMES:
            invocation: Invocation = frame.f_locals["invocation"]
            return _call(invocation, execution) if invocation.started_at else None
        if place == _CONSTRUCTOR_FRAME and frame.f_code.co_flags & CO_COROUTINE:
            return _constructor(execution)
    return None


def _constructor(execution: Execution) -> Call | None:
    actor = execution.actor
    return Call(actor.id, f"{actor.class_name}.__init__") if actor else None


def _call(invocation: Invocation, execution: Execution) -> Call:
    spec, running_s = invocation.target.spec, max(time.time() - invocation.started_at, 0.0)
    demand = None if execution.actor else spec.demand
    return Call(invocation.call.task_id, spec.name, running_s, demand, spec.concurrency_group)


def _suspended_under(frames: list[FrameType]) -> Iterator[tuple[Any, list[FrameType]]]:
    """The tasks of the event loop that this thread runs, but for the one that it is in."""
    if (loop := _loop_in(frames)) is not None:
        for task in sys.modules["asyncio"].all_tasks(loop):
            awaiting = list(_awaiting(task.get_coro()))
            if awaiting and awaiting[0] not in frames:
                yield task, awaiting


def _loop_in(frames: list[FrameType]) -> object:
    return next((each.f_locals["self"] for each in frames if _place(each) == _LOOP_FRAME), None)


def _awaiting(awaited: Any) -> Iterator[FrameType]:
    for _ in range(sys.getrecursionlimit()):
        kind = next((k for k in ("cr", "gi", "ag") if hasattr(awaited, f"{k}_frame")), None)
        if kind is None or (frame := getattr(awaited, f"{kind}_frame")) is None:
            return
        yield frame
        awaited = getattr(awaited, "gi_yieldfrom" if kind == "gi" else f"{kind}_await", None)
