"""References as asyncio and concurrent futures."""

from __future__ import annotations

import concurrent.futures
import os
import queue
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio

_Load = Callable[[], Any]
# `Objects.when_ready`, for one reference.
_WhenReady = Callable[[Callable[[_Load], object]], Callable[[], None]]

_completions: queue.SimpleQueue[tuple[concurrent.futures.Future[Any], _Load]] = queue.SimpleQueue()
_completing_in_pid = 0


def call_on_loop(
    loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: Any
) -> None:
    try:
        loop.call_soon_threadsafe(callback, *args)
    except RuntimeError:  # the loop has closed, so no one is waiting
        pass


def as_asyncio_future(when_ready: _WhenReady) -> asyncio.Future[Any]:
    import asyncio

    loop = asyncio.get_event_loop()
    future: asyncio.Future[Any] = loop.create_future()
    cancel = when_ready(lambda load: call_on_loop(loop, _settle, future, load))
    future.add_done_callback(lambda done: cancel() if done.cancelled() else None)
    return future


def as_concurrent_future(when_ready: _WhenReady) -> concurrent.futures.Future[Any]:
    global _completing_in_pid
    if _completing_in_pid != os.getpid():
        _completing_in_pid = os.getpid()
        threading.Thread(target=_complete, name="shoal-futures", daemon=True).start()
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()
    when_ready(lambda load: _completions.put((future, load)))
    return future


def _complete() -> None:
    """Unpickling and callbacks are user code, which must not run on the thread that reads."""
    while True:
        try:
            _settle(*_completions.get())
        except concurrent.futures.InvalidStateError:  # cancelled meanwhile
            pass


def _settle(future: asyncio.Future[Any] | concurrent.futures.Future[Any], load: _Load) -> None:
    if future.done():
        return
    try:
        value = load()
    except Exception as error:
        future.set_exception(error)
    else:
        future.set_result(value)
