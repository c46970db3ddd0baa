"""How a driver's program is ending, as far as it can tell from inside."""

from __future__ import annotations

import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress

from shoal.model.ids import ProcessId, node_of
from shoal.model.settings import CONNECT_TIMEOUT_S
from shoal.wire import sockets
from shoal.wire.credentials import Credentials
from shoal.wire.frames import encode_frames
from shoal.wire.messages.processes import Exited, Exiting, JobOutcome

_MAX_TRACEBACK_CHARS = 8000


def is_exiting() -> bool:
    """True in any `atexit` hook."""
    return not threading.main_thread().is_alive()


def outcome_so_far() -> JobOutcome:
    """By the exception that has ended the program, or that is passing through a `finally`."""
    if (error := sys.exc_info()[1]) is not None:
        return _outcome_of(error, "shut down on", None)
    error = getattr(sys, "last_value", None)
    # Prompts, notebooks and test runners also put there what they have caught.
    if error and is_exiting() and _reached_the_top(error) and not hasattr(sys, "ps1"):
        code = -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
        return _outcome_of(error, "ended with", code)
    return JobOutcome()


def _reached_the_top(error: BaseException) -> bool:
    return error.__traceback__ is not None and error.__traceback__.tb_frame.f_back is None


def _outcome_of(error: BaseException, verb: str, code: int | None) -> JobOutcome:
    if isinstance(error, GeneratorExit):  # a generator that held the connection was closed
        return JobOutcome()
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            code = (error.code or 0) & 0xFF
            return JobOutcome(f"The driver exited with code {code}." * bool(code), code)
        text, code = f"The driver exited with code 1: {error.code}", 1
    else:
        lines = "".join(traceback.format_exception(error))[-_MAX_TRACEBACK_CHARS:]
        text = f"The driver {verb} {type(error).__name__}.\n{lines}"
    plain = text[: 2 * _MAX_TRACEBACK_CHARS].encode(errors="backslashreplace").decode()
    return JobOutcome(plain, code)


def before_bare_exit(callback: Callable[[], object]) -> None:
    """A child of `multiprocessing` may end with `os._exit`, which runs no `atexit` hook."""
    if (processes := sys.modules.get("multiprocessing")) and processes.parent_process():
        from multiprocessing.util import Finalize

        Finalize(None, callback, exitpriority=0)


def send_status_at_exit(job_id: ProcessId, credentials: Credentials) -> None:
    """Python shows the code of a `sys.exit` to no hook, but the C library passes it to its own.

    No Python can run by then. So a message that lacks only its last byte is left in a C stream, and
    the hook is `fputc`, which takes the status and that stream. `exit` then flushes it.
    """
    import ctypes

    libc = ctypes.CDLL(None)
    if not hasattr(libc, "on_exit"):  # musl
        return
    libc.fdopen.restype = ctypes.c_void_p
    with suppress(OSError), socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(CONNECT_TIMEOUT_S)
        sock.connect(sockets.local_name(node_of(job_id)))
        credentials.connect_blocking(sock, b"", node_of(job_id))
        sock.sendall(encode_frames([Exiting(job_id)]))
        if stream := ctypes.c_void_p(libc.fdopen(sock.detach(), b"w")):
            for byte in encode_frames([Exited(b"\0")])[:-1]:
                libc.fputc(byte, stream)
            libc.on_exit(libc.fputc, stream)
