"""A process that imports libraries once, for many workers. `node/preloaders.py` explains it.

It ends as soon as a fork of it could differ from a worker that did the imports itself.
"""

from __future__ import annotations

import gc
import os
import socket
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from glob import escape, glob
from importlib import import_module
from importlib.machinery import PathFinder
from types import ModuleType
from typing import NoReturn

from msgspec import msgpack

from shoal.wire.messages.preloading import Import, Importing, Spare

# pyarrow's allocator has this thread. It is ready for a fork, and does without it in the child.
_HARMLESS_THREADS = {"jemalloc_bg_thd"}
_UNWANTED_S = 120.0  # one that was started on a guess ends, if no worker has been asked of it

# Gets the socket on which the template will send a worker's descriptors.
BeSpare = Callable[[socket.socket], NoReturn]


def serve(sock: socket.socket, job_folders: Iterable[str], be_spare: BeSpare) -> NoReturn:
    """`job_folders` are those that the job has added to the search path."""
    own_modules = _OwnModules(job_folders)
    files = _open_files()
    tried: set[str] = set()
    sock.settimeout(_UNWANTED_S)
    while order := _next_order(sock):
        for name in order.modules:
            if name not in tried:
                tried.add(name)
                sock.send(msgpack.encode(Importing(name)))
                _import(name, own_modules)
                _check_forkable(files)
        if order.then_fork:
            sock.settimeout(None)
            pid, spare = _fork_spare(sock, be_spare)
            with spare:
                socket.send_fds(sock, [msgpack.encode(Spare(pid))], [spare.fileno()])
        else:
            sock.send(msgpack.encode(Importing("")))
    os._exit(0)


def _next_order(sock: socket.socket) -> Import | None:
    with suppress(ConnectionError, TimeoutError):
        if packet := sock.recv(65536):
            return msgpack.decode(packet, type=Import)
    return None


def _give_up(why: str) -> NoReturn:
    print(f"shoal: workers must do this import themselves: {why}", file=sys.stderr)
    os._exit(1)


def _import(name: str, own_modules: _OwnModules) -> None:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), own_modules)
    gc.disable()  # imports make little garbage, and the collector would look at all of them often
    try:
        import_module(name)
    except ModuleNotFoundError as error:  # the caller's machine has it, and this one need not
        if not f"{name}.".startswith(f"{error.name}."):
            raise
    sys.meta_path.remove(own_modules)
    gc.freeze()  # or each worker's collector would touch, and so copy, every shared page
    gc.enable()


class _OwnModules:
    """Watches imports for a module of the program's, which must run in each worker anew."""

    def __init__(self, job_folders: Iterable[str]) -> None:
        self._folders = [each for each in job_folders if not glob(f"{escape(each)}/*.dist-info")]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        own = PathFinder.find_spec(name, self._folders) if path is None else None
        if own is not None and own.origin and PathFinder.find_spec(name) == own:
            _give_up(f"{own.origin} is the program's own.")


def _check_forkable(files_before: set[tuple[str, str]]) -> None:
    """CUDA, gRPC and OpenMP all show in this way that they have started."""
    if _other_threads():
        if not (pid := os.fork()):  # OpenBLAS ends its threads for this, and starts them on demand
            os._exit(0)
        os.waitpid(pid, 0)
    if threads := _other_threads():
        _give_up(f"it starts threads, which a fork would lack: {', '.join(sorted(threads))}.")
    if files := {target for _, target in _open_files() - files_before}:
        _give_up(f"it keeps files open, which forks would share: {', '.join(sorted(files))}.")


def _other_threads() -> set[str]:
    names = set()
    for thread in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        with suppress(OSError), open(f"/proc/self/task/{thread}/comm", errors="replace") as file:
            names.add(file.read().strip())
    return names - _HARMLESS_THREADS


def _open_files() -> set[tuple[str, str]]:
    files = set()
    for fd in os.listdir("/proc/self/fd"):
        with suppress(OSError):  # the listing's own
            files.add((fd, os.readlink(f"/proc/self/fd/{fd}")))
    return {each for each in files if each[1] not in ("/dev/null", "/dev/urandom")}


def _fork_spare(sock: socket.socket, be_spare: BeSpare) -> tuple[int, socket.socket]:
    """Through a process that ends at once, so that the template becomes its parent."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if not (between := os.fork()):
        try:
            if not os.fork():
                sock.close()
                ours.close()
                theirs.send(b"%d" % os.getpid())
                be_spare(theirs)
        finally:
            os._exit(0)
    theirs.close()
    os.waitpid(between, 0)
    if not (pid := ours.recv(32)):
        _give_up("no process could be forked.")
    return int(pid), ours
