"""The process that forks workers. It has one thread, and has imported all that a worker needs."""

from __future__ import annotations

import gc
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import NoReturn

import msgspec

from shoal.compat import install_alias
from shoal.launch import linux
from shoal.launch.options import TemplateOrders
from shoal.node import templates as packets
from shoal.processes import strays
from shoal.wire.credentials import Credentials
from shoal.wire.messages.processes import WorkerSetup
from shoal.worker.execution.main import run_worker

SOCKET_FD = 3
_REAP_TIMEOUT_S = 5.0  # a process that is stuck in the kernel must not hold up the node


def main() -> NoReturn:
    os.set_inheritable(SOCKET_FD, False)
    serve(socket.socket(fileno=SOCKET_FD))


def serve(sock: socket.socket) -> NoReturn:
    """The first packet is `TemplateOrders`."""
    import shoal.api  # noqa: F401  # most tasks' code refers to it

    linux.set_name("shoal-template")
    linux.adopt_orphans()
    orders = msgspec.msgpack.decode(sock.recv(65536), type=TemplateOrders)
    credentials = Credentials(orders.token, orders.security)
    template = _Template(sock, credentials, credentials.encrypts_at(orders.node_ip))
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
    def __init__(self, sock: socket.socket, credentials: Credentials, encrypts: bool) -> None:
        self._sock = sock
        self._encrypts = encrypts
        self._credentials = credentials
        self._decode = msgspec.msgpack.Decoder(WorkerSetup).decode
        self._pids: dict[int, int] = {}
        self._serials: dict[int, int] = {}
        # Workers that have ended, while what they started is dying: serial, status and deadline.
        self._ended: dict[int, tuple[int, int, float]] = {}
        self._signals, self._signals_in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._signals_in, warn_on_full_buffer=False)

    def run(self) -> None:
        self._prepare_tls()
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
                packet, fds, _, _ = socket.recv_fds(self._sock, 64, packets.FD_COUNT)
                if not packet:
                    return
                kind, serial, _ = packets.PACKET.unpack(packet)
                if kind == packets.FORK:
                    self._fork(serial, fds)
                elif serial in self._pids:
                    os.kill(self._pids[serial], signal.SIGKILL)

    def _tell(self, kind: bytes, serial: int, number: int) -> None:
        self._sock.send(packets.PACKET.pack(kind, serial, number))

    def _fork(self, serial: int, fds: list[int]) -> None:
        parent = os.getpid()
        self._prepare_tls()
        try:
            pid = os.fork()
        except OSError as error:
            self._tell(packets.FAILED, serial, error.errno or 0)
        else:
            if not pid:
                self._become_worker(parent, fds)
            self._pids[serial], self._serials[pid] = pid, serial
            self._tell(packets.FORKED, serial, pid)
        for fd in fds:
            os.close(fd)

    def _prepare_tls(self) -> None:
        if self._encrypts:
            try:
                self._credentials.certificates.prepare_for_forks()
            except OSError:  # a worker that needs TLS will try for itself
                pass

    def _become_worker(self, parent: int, fds: list[int]) -> NoReturn:
        try:
            link_fd, claim_fd, out_fd, err_fd, arena_fd = fds
            os.setpgid(0, 0)
            strays.mark_descendants()
            linux.die_with_parent(parent)
            linux.set_name("shoal-worker")
            linux.prefer_for_oom_kill()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.dup2(out_fd, 1)
            os.dup2(err_fd, 2)
            self._sock.close()
            for fd in (out_fd, err_fd, self._signals, self._signals_in):
                os.close(fd)
            for fd in (link_fd, claim_fd, arena_fd):
                os.set_inheritable(fd, False)
            setup = self._decode(os.pread(claim_fd, os.fstat(claim_fd).st_size, 0))
            sys.argv = ["shoal-worker"]
            if setup.job.ray_alias:
                install_alias()
            run_worker(setup, self._credentials, link_fd, claim_fd, arena_fd)
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(1)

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


def _an_ended_child() -> int:
    """Its pid, or 0. It is not reaped."""
    try:
        ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return 0
    return ended.si_pid if ended else 0
