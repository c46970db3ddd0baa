"""pdb in a worker."""

from __future__ import annotations

import bdb
import dis
import os
import pdb
import sys
import time
import traceback
from contextlib import suppress
from types import FrameType
from typing import Any

from shoal.wire.stacks import Stop
from shoal.worker.execution.context import Execution
from shoal.worker.interrupts import frames_from
from shoal.worker.introspection.stops import Terminal
from shoal.worker.introspection.threads import plain

_SUSPENDING = ("YIELD_VALUE", "YIELD_FROM", "SEND", "RESUME")
_ERROR_CHARS = 300


def stop_in(frame: FrameType, execution: Execution | None, header: str | None) -> None:
    """With no `execution` it is no worker, and has a terminal of its own."""
    if execution is None:
        return pdb.Pdb().set_trace(frame)
    # A second `breakpoint()` goes on with the debugger that is already stepping through this call.
    debugger = getattr(sys.gettrace(), "__self__", None)
    if not isinstance(debugger, _Debugger):
        debugger = _Debugger(_open(execution, frame, frame.f_lineno, ""), _entry_of(frame))
    if header:
        debugger.message(header)
    return debugger.set_trace(frame)


def post_mortem(error: BaseException, execution: Execution) -> None:
    trace = error.__traceback__
    while trace is not None and _is_shoal(trace.tb_frame):
        trace = trace.tb_next
    if trace is None or isinstance(error, bdb.BdbQuit):
        return
    *_, (frame, line) = (each for each in traceback.walk_tb(trace) if not _is_shoal(each[0]))
    text = "".join(traceback.format_exception_only(error)).strip()
    text = text[:_ERROR_CHARS].encode(errors="backslashreplace").decode()
    debugger = _Debugger(_open(execution, frame, line, text), None)
    try:
        with suppress(Exception, KeyboardInterrupt, SystemExit):  # the call must be answered
            debugger.message(text)
            debugger.reset()
            debugger.interaction(None, trace)
    finally:
        debugger.finish()


def _open(execution: Execution, frame: FrameType, line: int, error: str) -> Terminal:
    (where,), call = plain([frame]), execution.current()
    where = type(where)(where.function, where.file, line)
    name = execution.task_name() or "a thread"
    stop_id = os.urandom(4).hex()
    stop = Stop(stop_id, name, execution.task_id(), os.getpid(), where, error, time.time())
    terminal = Terminal(stop, lambda: call is not None and call.cancelled)
    what = "has failed, and is held" if error else "has stopped at a breakpoint"
    text = f"shoal: {name} {what} in {where.file}:{line}. Attach with `shoal debug {stop_id}`.\n"
    with suppress(OSError):
        os.write(2, text.encode(errors="backslashreplace"))
    return terminal


def _is_shoal(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("shoal.")


def _entry_of(frame: FrameType) -> FrameType:
    """The outermost frame of the call."""
    for each in frames_from(frame):
        if str(each.f_globals.get("__name__")).startswith("shoal.worker.execution."):
            break
        frame = each
    return frame


class _Debugger(pdb.Pdb):
    def __init__(self, terminal: Terminal, entry: FrameType | None) -> None:
        stream: Any = terminal
        super().__init__(stdin=stream, stdout=stream, skip=["shoal.*"], nosigint=True, readrc=False)
        self._terminal = terminal
        self._entry = entry

    def finish(self) -> None:
        """The worker's later calls must run untraced."""
        if not self._terminal.is_over:
            if self.breaks:
                self.clear_all_breaks()
            if self._entry is not None:
                super().set_continue()
            self._entry = None
            self._terminal.end()

    def set_continue(self) -> None:
        super().set_continue()
        if not self.breaks:
            self.finish()

    def set_quit(self) -> None:
        self.finish()
        super().set_quit()

    def dispatch_return(self, frame: FrameType, arg: Any) -> Any:
        result = super().dispatch_return(frame, arg)
        if frame is self._entry:
            if dis.opname[frame.f_code.co_code[frame.f_lasti]] not in _SUSPENDING:
                self.finish()
        return result

    def get_stack(self, f: Any, t: Any) -> tuple[list[tuple[FrameType, int]], int]:
        stack, index = super().get_stack(f, t)
        first = next((n for n, each in enumerate(stack) if each[0] is self._entry), 0)
        return stack[first:], max(index - first, 0)

    def _cmdloop(self) -> None:
        """pdb's own swallows a KeyboardInterrupt, which here is a cancel."""
        try:
            self.cmdloop()
        except BaseException:
            self.finish()
            raise
