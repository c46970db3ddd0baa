"""What an interpreter does as it exits, for a worker, which ends by `os._exit`.

The steps and their order are Python's. But Python waits for ever for threads and child processes,
and a worker only briefly: its caller, or the next user of its GPU, is waiting for it. The node
kills a worker that takes too long over the rest, and whatever the worker has started.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import io
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any

from shoal.worker.execution.context import Execution
from shoal.worker.remote_errors import describe

_JOIN_S = 1.0
_MOVED_JOIN_S = 0.02  # what its threads do now is no part of its state, and its callers wait
_LAST_WORDS_CHARS = 8000
_FILE_BASE: type = io.RawIOBase.__mro__[-2]  # that of every file, and quicker to test than an ABC
_WITHOUT_BUFFERS = (io.FileIO, io.BytesIO, io.StringIO)
_LAYERS: dict[type, int] = {io.TextIOWrapper: 0, io.BufferedWriter: 2, io.BufferedRandom: 2}
_flush_c_streams = partial(ctypes.CDLL(None).fflush, None)
_destroyed: list[object] = []  # kept, so that no destructor runs twice


class Dismissed(SystemExit):
    """An end that Shoal or `exit_actor` has asked for, and that needs no explanation."""


class Terminated(Dismissed):
    """The process got SIGTERM, and dies of it once its hooks have run."""


class _OutOfPatience(BaseException):
    pass


def last_words(reason: BaseException, execution: Execution, ip: str) -> str:
    if isinstance(reason, Dismissed):
        return ""
    running, actor = execution.current(), execution.actor
    name = running.target.spec.name if running else actor.class_name if actor else "worker"
    return describe(reason, name, ip)[-_LAST_WORDS_CHARS:]


def tidy_up(survivor: Callable[[], object], has_moved: bool) -> None:
    """`survivor` gives the actor's instance, if something else has kept it alive."""
    join_threads = threading._shutdown  # type: ignore[attr-defined]  # it ends pools too
    attempt(partial(_briefly, join_threads, _MOVED_JOIN_S if has_moved else _JOIN_S))
    # Its hook joins its children, so it is taken out from among those that may take their time.
    join_children = getattr(sys.modules.get("multiprocessing.util"), "_exit_function", None)
    if join_children is not None:
        atexit.unregister(join_children)
    attempt(atexit._run_exitfuncs)
    attempt(partial(_destroy, survivor))
    if join_children is not None:
        attempt(partial(_briefly, join_children, _JOIN_S))
    _close_files()
    _flush_c_streams()


def attempt(step: Callable[[], object]) -> None:
    """A step that fails must not cost the later ones their turn."""
    try:
        step()
    except SystemExit:
        pass
    except BaseException:
        traceback.print_exc()


def _briefly(wait: Callable[[], object], patience_s: float) -> None:
    def give_up(_number: int, _frame: FrameType | None) -> None:
        raise _OutOfPatience

    with suppress(_OutOfPatience):
        signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, patience_s)
        try:
            wait()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def _destroy(survivor: Callable[[], object]) -> None:
    """A thread or a coroutine that never ends holds the instance for good."""
    if survivor() is not None:
        collect_garbage()
    if (destructor := getattr(survivor(), "__del__", None)) is not None:
        _destroyed.append(destructor)
        destructor()


def collect_garbage() -> None:
    """The collector may close a file before its buffer, and lose that. So it is given no file."""
    files = _writable_files()
    gc.collect()
    for file in files:
        _finish(file, file.flush)


def _close_files() -> None:
    """Those that modules, classes and threads still hold."""
    files = _writable_files()
    for file in files:
        _finish(file, file.flush)
    for file in files:
        _finish(file, file.close)  # a compressed one is not whole until then


def _finish(file: Any, step: Callable[[], object]) -> None:
    try:
        step()
    except BrokenPipeError:
        pass
    except OSError as error:
        print(f"shoal: {file!r} could not be written out: {error}", file=sys.stderr)
    except Exception:  # it is closed, or what it writes to is
        pass


def _writable_files() -> list[Any]:
    """Each comes before the one that it writes to. Raw files hold nothing back."""
    files = []
    for each in gc.get_objects():  # but for the template's, which are frozen
        if issubclass(type(each), _FILE_BASE) and type(each) not in _WITHOUT_BUFFERS:
            with suppress(Exception):
                if each.writable() and not each.closed:
                    files.append(each)
    return sorted(files, key=lambda file: _LAYERS.get(type(file), 1))
