"""The process that forks workers. It has one thread, and has imported all that a worker needs."""

from __future__ import annotations

import gc
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

import msgspec

from shoal.compat.alias import install_alias, pass_on_alias
from shoal.launch import linux
from shoal.launch.options import TemplateOrders
from shoal.lifecycle import forgo_early_start
from shoal.node import templates as packets
from shoal.node.stacks import signalling
from shoal.processes import strays
from shoal.store.arena import ArenaFiles
from shoal.wire.credentials import Credentials
from shoal.wire.messages.preloading import PreloaderSetup
from shoal.wire.messages.processes import WorkerSetup
from shoal.worker.execution.environment import enter_environment
from shoal.worker.execution.holding import on_breakpoint
from shoal.worker.execution.leftovers import open_streams
from shoal.worker.execution.main import run_worker

SOCKET_FD = 3
_PACKET_BYTES = 65536
_REAP_TIMEOUT_S = 5.0  # a process that is stuck in the kernel must not hold up the node


def main() -> NoReturn:
    os.set_inheritable(SOCKET_FD, False)
    serve(socket.socket(fileno=SOCKET_FD))


def serve(sock: socket.socket) -> NoReturn:
    """The first packet is `TemplateOrders`, unless a preloader is wanted before they are known."""
    import shoal.api  # noqa: F401  # most tasks' code refers to it

    linux.set_name("shoal-template")
    linux.adopt_orphans()
    signalling.prepare()
    sys.breakpointhook = on_breakpoint
    template = _Template(sock)
    sys.path_importer_cache.clear()  # each worker does, and would copy the pages that it frees
    gc.freeze()  # or each worker's collector would touch, and so copy, every shared page
    gc.enable()
    try:
        template.run()
    except ConnectionError:
        pass
    finally:
        template.kill_all()
    os._exit(0)


class _Template:
    _credentials: Credentials

    def __init__(self, sock: socket.socket) -> None:
        self._sock = sock
        self._orders = b""
        self._encrypts = False
        self._pid = os.getpid()
        self._tracer = os.getppid() if linux.restricts_tracing() else 0  # py-spy's parent
        self._decode = msgspec.msgpack.Decoder(WorkerSetup).decode
        self._pids: dict[int, int] = {}
        self._serials: dict[int, int] = {}
        # Workers that have ended, while what they started is dying: serial, status and deadline.
        self._ended: dict[int, tuple[int, int, float]] = {}
        self._signals, self._signals_in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._signals_in, warn_on_full_buffer=False)

    def run(self) -> None:
        poller = select.poll()
        poller.register(self._sock, select.POLLIN)
        poller.register(self._signals, select.POLLIN)
        while True:
            if not (events := poller.poll(1000 if self._ended else None)):
                self._reap()
            for fd, _ in events:
                if fd == self._signals:
                    os.read(fd, 4096)
                    self._reap()
                    continue
                packet, fds, _, _ = socket.recv_fds(self._sock, _PACKET_BYTES, packets.MOST_FDS)
                if not packet:
                    return
                if not (self._orders or fds):
                    self._take_orders(packet)
                    self._prepare_tls()
                    continue
                kind, serial, number = packets.PACKET.unpack(packet)
                self._obey(kind, serial, number, fds)
                for passed in fds:
                    os.close(passed)

    def _take_orders(self, packet: bytes) -> None:
        orders = msgspec.msgpack.decode(packet, type=TemplateOrders)
        os.environ.update(orders.security)  # as in the agent, which may be younger than this
        self._orders, self._credentials = packet, Credentials(orders.token, orders.security)
        self._encrypts = self._credentials.encrypts_at(orders.node_ip)

    def _obey(self, kind: bytes, serial: int, number: int, fds: list[int]) -> None:
        if kind == packets.FORK:
            self._fork(serial, partial(self._be_worker, fds))
        elif kind == packets.PRELOAD:
            self._fork(serial, partial(self._be_preloader, *fds))
        elif kind == packets.SESSION:
            self._fork(serial, partial(self._be_session, *fds))
        elif kind == packets.ADOPT:
            self._adopt(serial, number, fds)
        elif serial in self._pids:
            os.kill(self._pids[serial], signal.SIGKILL)

    def _tell(self, kind: bytes, serial: int, number: int) -> None:
        self._sock.send(packets.PACKET.pack(kind, serial, number))

    def _fork(self, serial: int, live: Callable[[], NoReturn]) -> None:
        self._prepare_tls()
        try:
            pid = os.fork()
        except OSError as error:
            self._tell(packets.FAILED, serial, error.errno or 0)
        else:
            if not pid:
                _to_the_end(self._leave_template, live)
            self._add_child(serial, pid)

    def _adopt(self, serial: int, pid: int, fds: list[int]) -> None:
        with socket.socket(fileno=fds.pop()) as spare:
            try:
                socket.send_fds(spare, [self._orders], fds, socket.MSG_NOSIGNAL)
            except OSError:  # it has ended with its preloader
                pid = 0
        if pid:
            with suppress(OSError):
                os.setpgid(pid, pid)  # at once, or the end of its preloader would take it along
            self._add_child(serial, pid)
        else:
            self._fork(serial, partial(self._be_worker, fds))

    def _add_child(self, serial: int, pid: int) -> None:
        self._pids[serial], self._serials[pid] = pid, serial
        self._tell(packets.FORKED, serial, pid)

    def _prepare_tls(self) -> None:
        if self._encrypts:
            try:
                self._credentials.certificates.prepare_for_forks()
            except OSError:  # a worker that needs TLS will try for itself
                pass

    # In the children

    def _leave_template(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._sock.close()
        os.close(self._signals)
        os.close(self._signals_in)

    def _settle(self, name: str, out_fd: int, err_fd: int) -> None:
        os.setpgid(0, 0)
        strays.mark_descendants()
        linux.die_with_parent(self._pid)
        if self._tracer:
            linux.allow_tracing_by(self._tracer)
        linux.set_name(name)
        linux.prefer_for_oom_kill()
        os.dup2(out_fd, 1)
        os.dup2(err_fd, 2)
        for fd in {out_fd, err_fd}:
            os.close(fd)
        sys.argv = ["shoal-worker"]

    def _be_worker(self, fds: list[int], entered: PreloaderSetup | None = None) -> NoReturn:
        """A spare has `entered` most of its environment, which imports may since have changed."""
        link_fd, claim_fd, out_fd, err_fd, *arena_fds = fds
        for fd in (link_fd, claim_fd, *arena_fds):
            os.set_inheritable(fd, False)
        self._settle("shoal-worker", out_fd, err_fd)
        setup = self._decode(_content(claim_fd))
        if entered is not None:
            variables = dict(setup.env_vars.items() - entered.env_vars)
            setup = msgspec.structs.replace(setup, env_vars=variables, sys_path=[], later_path=[])
        if setup.job.ray_alias:
            install_alias()
            pass_on_alias(setup.env_vars if b"PYTHONPATH" in setup.env_vars else os.environb)
        run_worker(setup, self._credentials, link_fd, claim_fd, ArenaFiles(*arena_fds))

    def _be_preloader(self, sock_fd: int, setup_fd: int, output_fd: int) -> NoReturn:
        from shoal.processes import preloader

        os.set_inheritable(sock_fd, False)
        self._settle("shoal-preloader", output_fd, output_fd)
        setup = msgspec.msgpack.decode(_content(setup_fd), type=PreloaderSetup)
        os.close(setup_fd)
        forgo_early_start()
        if setup.ray_alias:
            install_alias()
        enter_environment(setup)
        open_streams()  # logging's handlers keep those that they find
        folders = map(os.fsdecode, [*setup.sys_path, *setup.later_path])
        preloader.serve(socket.socket(fileno=sock_fd), folders, partial(self._be_spare, setup))

    def _be_session(self, setup_fd: int) -> NoReturn:
        """Its output is the node's, and the kernel has no cause to kill it before a worker."""
        os.setpgid(0, 0)
        linux.die_with_parent(self._pid)
        linux.set_name("shoal-session")
        from shoal.gateway.session.main import run_session

        setup = _content(setup_fd)
        os.close(setup_fd)
        run_session(setup, self._credentials)

    def _be_spare(self, entered: PreloaderSetup, sock: socket.socket) -> NoReturn:
        with sock:
            orders, fds, _, _ = socket.recv_fds(sock, _PACKET_BYTES, packets.MOST_FDS)
        if not fds:  # no worker was wanted after all
            os._exit(0)
        if not self._orders:
            self._take_orders(orders)
        _to_the_end(partial(self._be_worker, fds, entered))

    # Ending

    def _reap(self) -> None:
        """A worker's end is told only when all that it started has ended, and let go of its GPU."""
        now = time.monotonic()
        while pid := _an_ended_child():
            if (serial := self._serials.pop(pid, None)) is None:
                os.waitpid(pid, 0)
                continue
            strays.kill_group(pid)  # before it is reaped, so that its pid cannot have been reused
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            del self._pids[serial]
            self._ended[pid] = serial, code, now + _REAP_TIMEOUT_S
        survived = strays.kill_strays(self._serials)
        for pid, (serial, code, deadline) in list(self._ended.items()):
            if pid not in survived or now > deadline:
                del self._ended[pid]
                self._tell(packets.EXITED, serial, code)

    def kill_all(self) -> None:
        for pid in self._serials:
            os.kill(pid, signal.SIGKILL)
            strays.kill_group(pid)
        deadline = time.monotonic() + _REAP_TIMEOUT_S
        with suppress(ChildProcessError):
            while time.monotonic() < deadline:
                if not os.waitpid(-1, os.WNOHANG)[0]:
                    strays.kill_strays(())
                    time.sleep(0.0005)


def _content(fd: int) -> bytes:
    return os.pread(fd, os.fstat(fd).st_size, 0)


def _to_the_end(*steps: Callable[[], object]) -> NoReturn:
    """A child never returns into its parent's loop."""
    try:
        for step in steps:
            step()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)


def _an_ended_child() -> int:
    """Its pid, or 0. It is not reaped."""
    try:
        ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return 0
    return ended.si_pid if ended else 0
