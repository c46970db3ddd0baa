"""Starting workers with the libraries that they need already imported.

A *preloader* (`processes/preloader.py`) is a child of a template that has taken on one job's search
path, folder and variables, and imports what that job's workers are about to import. For each worker
it forks a *spare*, which the template adopts and makes into the worker. So a preloader has no
children, and may hang, crash or be killed at any time. Whatever goes wrong with it, the template
forks the worker itself, and the worker meets the trouble or not as it would have without all this.

Only a worker that asks for modules ever waits for them.
"""

from __future__ import annotations

import os
import socket
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

from msgspec import msgpack

from shoal.model.ids import ProcessId
from shoal.node.output import OutputPipe
from shoal.node.templates import Child, Template, setup_file
from shoal.wire.host import Timer
from shoal.wire.loop import Loop
from shoal.wire.messages.preloading import Import, Importing, PreloaderSetup, Spare
from shoal.wire.messages.processes import WorkerSetup

# These differ between the workers of one library, and nothing that is preloaded reads them as it is
# imported. Any other variable may be read then, also by native code, and so has its own preloader.
_READ_LATER = frozenset(
    [
        b"CUDA_VISIBLE_DEVICES",  # as CUDA starts, which it never does in a preloader
        b"PL_DISABLE_FORK",
        b"POLARS_MAX_THREADS",
        b"RAY_WARN_BLOCKING_GET_INSIDE_ASYNC",
        b"__RAY_DATA_OPERATOR_ID",
    ]
)
_MOST_PRELOADERS = 4  # each holds as much memory as one idle worker of its job
_MOST_STARTS = 3
_IDLE_KEPT_S = 300.0
_IDLE_REPLACED_S = 10.0  # if there is no room for another

Log = Callable[[bytes], object]


class _Key(NamedTuple):
    job_id: ProcessId  # empty for one that was started before its job
    template: Template
    setup: PreloaderSetup


class Ends(NamedTuple):
    """The agent's ends of a preloader's socket and output."""

    sock: socket.socket
    output_fd: int


def make_ends(setup: PreloaderSetup) -> tuple[Ends, list[int]]:
    """Also the descriptors that the preloader gets. Raises OSError."""
    with ExitStack() as undo:  # descriptors can run out at any step
        ours, theirs = map(undo.enter_context, socket.socketpair(type=socket.SOCK_SEQPACKET))
        undo.callback(os.close, setup_fd := setup_file(setup))
        output, output_in = os.pipe()
        undo.pop_all()
    ours.setblocking(False)
    return Ends(ours, output), [theirs.detach(), setup_fd, output_in]


class Preloaders:
    def __init__(self, loop: Loop, log: Log) -> None:
        self._loop = loop
        self._log = log
        self._all: dict[_Key, _Preloader] = {}

    def start_worker(self, template: Template, serial: int, setup: WorkerSetup) -> None:
        """`template` holds it under `serial`."""
        key = _Key(setup.job.id, template, _preloader_setup(setup))
        if key not in self._all:
            if early := self._all.pop(key._replace(job_id=b""), None):
                self._add(key, early)
            elif self._make_room():
                self._add(key, _Preloader(self._loop, template, key.setup, self._log))
            else:
                template.release(serial)
                return
        patience_s = setup.membership.settings.preload_timeout_ms / 1000
        self._all[key].start_worker(serial, setup.preload, patience_s)

    def take_over(self, template: Template, setup: PreloaderSetup, ends: Ends) -> None:
        """The template's first child. It goes to the first job that it suits."""
        preloader = _Preloader(self._loop, template, setup, self._log)
        preloader.attach(ends, template.expect_preloader)
        self._add(_Key(b"", template, setup), preloader)

    def _add(self, key: _Key, preloader: _Preloader) -> None:
        self._all[key] = preloader
        self._end_if_idle(key, preloader)

    def _make_room(self) -> bool:
        if len(self._all) >= _MOST_PRELOADERS:
            oldest = max(self._all, key=lambda key: self._all[key].idle_s())
            if self._all[oldest].idle_s() < _IDLE_REPLACED_S:
                return False
            self._all.pop(oldest).end()
        return True

    def _end_if_idle(self, key: _Key, preloader: _Preloader) -> None:
        if self._all.get(key) is preloader:
            if (left_s := _IDLE_KEPT_S - preloader.idle_s()) > 0:
                self._loop.call_later(left_s, partial(self._end_if_idle, key, preloader))
            else:
                self._all.pop(key).end()

    def end_job(self, job_id: ProcessId) -> None:
        for key in [key for key in self._all if key.job_id == job_id]:
            self._all.pop(key).end()

    def pids(self) -> Iterator[int]:
        return (each.pid for each in self._all.values() if each.pid)


def _preloader_setup(setup: WorkerSetup) -> PreloaderSetup:
    variables = frozenset(
        (name, value)
        for name, value in setup.env_vars.items()
        if name not in _READ_LATER and os.environb.get(name) != value
    )
    paths = tuple(setup.sys_path), tuple(setup.later_path)
    return PreloaderSetup(variables, *paths, setup.cwd, setup.job.ray_alias)


class _Preloader:
    """The workers that wait for one. If its process ends, the next leaves out the guilty module."""

    def __init__(self, loop: Loop, template: Template, setup: PreloaderSetup, log: Log) -> None:
        self._loop = loop
        self._template = template
        self._setup = setup
        self._log = log
        self._process: _Process | None = None
        self._starts_left = _MOST_STARTS
        self._left_out: set[str] = set()
        self._waiting: deque[tuple[int, tuple[str, ...]]] = deque()  # serials, and their modules
        self._deadline: Timer | None = None  # while some wait
        self._used_at = loop.now()

    @property
    def pid(self) -> int:
        return self._process.pid if self._process else 0

    def idle_s(self) -> float:
        return 0.0 if self._waiting else self._loop.now() - self._used_at

    def attach(self, ends: Ends, enrol: Callable[[Child], int]) -> None:
        """`enrol` makes the process known to the template, and gives its serial number."""
        self._process = _Process(self._loop, ends, self._log, self._on_spare, self._on_exit)
        self._process.kill = partial(self._template.kill, enrol(self._process))

    def start_worker(self, serial: int, modules: tuple[str, ...], patience_s: float) -> None:
        self._used_at = self._loop.now()
        if self._waiting:
            self._waiting.append((serial, modules))
        elif self._process is not None and self._process.is_busy:  # it has kept others too long
            self._template.release(serial)
        else:
            self._waiting.append((serial, modules))
            self._deadline = self._loop.call_later(patience_s, self._start_all_without)
            self._ask()

    def _ask(self) -> None:
        if self._process is None and self._starts_left and not self._template.closed:
            self._starts_left -= 1
            with suppress(OSError):
                ends, theirs = make_ends(self._setup)
                self.attach(ends, partial(self._template.fork_preloader, fds=theirs))
        if self._process is None or not self._waiting:
            self._start_all_without()
        else:
            self._process.ask(tuple(m for m in self._waiting[0][1] if m not in self._left_out))

    def _on_spare(self, pid: int, fd: int) -> None:
        self._used_at = self._loop.now()
        if self._waiting:
            self._template.release(self._waiting.popleft()[0], (pid, fd))
        else:
            os.close(fd)
        self._ask()

    def _on_exit(self, guilty: str) -> None:
        self._process = None
        self._left_out.add(guilty)
        if self._waiting:
            self._ask()

    def _start_all_without(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None
        while self._waiting:
            self._template.release(self._waiting.popleft()[0])

    def end(self) -> None:
        self._starts_left = 0
        self._start_all_without()
        if self._process is not None:
            self._process.kill()


class _Process:
    """The agent's end of a preloader's process."""

    kill: Callable[[], None]

    def __init__(
        self,
        loop: Loop,
        ends: Ends,
        log: Log,
        on_spare: Callable[[int, int], object],
        on_exit: Callable[[str], object],
    ) -> None:
        self.pid = 0
        self.is_busy = False
        self._loop = loop
        self._log = log
        self._on_spare = on_spare
        self._on_exit = on_exit
        self._importing = ""
        self._sock = ends.sock
        self._output = OutputPipe(loop, ends.output_fd, log, lambda _: None)
        loop.watch(self._sock.fileno(), lambda _: self._read())

    def ask(self, modules: tuple[str, ...]) -> None:
        self.is_busy = True
        with suppress(OSError):  # it has ended, which the template will tell
            self._sock.send(msgpack.encode(Import(modules, then_fork=True)), socket.MSG_NOSIGNAL)

    def _read(self) -> bool:
        """Returns whether there may be more."""
        try:
            packet, fds, _, _ = socket.recv_fds(self._sock, 4096, 1)
        except BlockingIOError:
            return False
        except OSError:
            packet = b""
        if not packet:
            self._hang_up()
            return False
        message = msgpack.decode(packet, type=Importing | Spare)
        if isinstance(message, Importing):
            self._importing = message.module
        elif fds:
            os.set_inheritable(fds[0], False)
            self._importing, self.is_busy = "", False
            self._on_spare(message.pid, fds[0])
        else:  # this process is out of descriptors
            self.kill()
        return True

    def _hang_up(self) -> None:
        if self._sock.fileno() >= 0:
            self._loop.unwatch(self._sock.fileno())
            self._sock.close()

    def on_exit(self, how: str) -> None:
        while self._sock.fileno() >= 0 and self._read():
            pass
        self._hang_up()
        self._output.close()
        if self._importing:
            how = how.partition("\n")[0]
            self._log(f"A preloader {how} as it imported {self._importing}.\n".encode())
        self._on_exit(self._importing)
