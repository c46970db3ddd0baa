"""A node's first process. It forks the template, the guard and any head, and becomes the agent."""

from __future__ import annotations

import marshal
import os
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NoReturn

import msgspec

from shoal.launch import linux
from shoal.launch.options import NodeOptions, Started, template_orders
from shoal.launch.spawn import ORDERS_FD, REPORT_FD
from shoal.model.errors import AuthenticationError
from shoal.model.os_text import escape
from shoal.model.settings import DEFAULT_HEAD_PORT, load_settings
from shoal.processes import guard_process, head_process
from shoal.processes.folders import Folders
from shoal.processes.supervised import start_child
from shoal.wire import sockets
from shoal.wire.credentials import Credentials
from shoal.wire.head_session import await_head, check_python
from shoal.wire.messages.head import GetIdentity, Identity

if TYPE_CHECKING:
    from shoal.processes.early_start import EarlyStart

_EXPECTED_ERRORS = (AuthenticationError, ConnectionError, OSError, ValueError, TypeError)


def main() -> NoReturn:
    """As a child of `spawn.NodeProcess`."""
    os.set_inheritable(REPORT_FD, False)

    def report(answer: object) -> None:
        os.write(REPORT_FD, msgspec.json.encode(answer) + b"\n")
        os.close(REPORT_FD)

    lifeline = os.dup(ORDERS_FD)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    tied, fields, early = _wait_for_options(lifeline)
    try:
        run_node(_read_options(fields), report, lifeline if tied else None, early)
    except _EXPECTED_ERRORS as error:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent sends one when it has read this
        kind = next(kind for kind in _EXPECTED_ERRORS if isinstance(error, kind))
        report({"kind": kind.__name__, "error": getattr(error, "strerror", None) or str(error)})
    os._exit(1)


def _wait_for_options(lifeline: int) -> tuple[bool, dict[str, object], EarlyStart | None]:
    early = None
    with open(lifeline, "rb", closefd=False) as pipe:
        while size := int.from_bytes(pipe.read(8), "big"):
            match marshal.loads(pipe.read(size)):
                case "start", tied, fields:
                    return tied, fields, early
                case "preload", job, modules:
                    early = early or _start_early(job)
                    early.preload(modules)
    os._exit(0)  # the program has ended without `init`


def _start_early(job: bytes) -> EarlyStart:
    linux.raise_file_limit()
    template = start_child(partial(_fork, _serve_template, None), b"")
    from shoal.processes.early_start import EarlyStart

    return EarlyStart(template, job)


def _read_options(fields: dict[str, object]) -> NodeOptions:
    try:
        return msgspec.convert(fields, NodeOptions)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$.")
        raise TypeError(f"Invalid {where.rstrip('`') or 'option'}: {problem}") from None


def run_node(
    options: NodeOptions,
    on_started: Callable[[Started], object],
    lifeline: int | None = None,
    early: EarlyStart | None = None,
) -> NoReturn:
    """Raises if the node cannot start. After that it never returns. The caller has one thread."""
    if os.getpid() == 1:
        linux.become_init()
    linux.raise_file_limit()
    folders = Folders(options)
    try:
        if options.log_to_file:
            with open(f"{folders.logs}/node.log", "ab") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
        ip = sockets.resolve(options.node_ip_address)
        credentials = Credentials.with_token(
            options.token if options.address else folders.head_token()
        )
        os.environ.update(credentials.variables)  # as whole paths, for whatever starts elsewhere
        if credentials.token:  # one that has none hears so from the head
            credentials.check_serving(ip)
        if options.dashboard_host and options.dashboard_port is not None:
            credentials.check_serving(sockets.resolve(options.dashboard_host))
        head = None
        if options.address:
            address = sockets.parse_address(options.address, DEFAULT_HEAD_PORT)
        else:
            settings = load_settings(options.system_config)
            listener = sockets.listen_tcp(ip, options.port)
            address = ip, listener.getsockname()[1]
            orders = msgspec.msgpack.encode(
                head_process.HeadOrders(
                    credentials.token, settings, escape(folders.journal), folders.durable
                )
            )
            child = start_child(partial(_fork, head_process.serve, listener), orders)
            head = listener, orders, child
        if early is None:
            template = start_child(partial(_fork, _serve_template, None), b"")
        else:
            template = early.template
        template[0].send(template_orders(credentials, ip))
        guard = start_child(partial(_fork, guard_process.serve, None), b"")

        # Only now, so that the children neither wait for these imports nor carry them.
        from shoal.processes.agent_process import AgentProcess

        if head is None:
            patience_s = options.join_timeout_s
            identity = await_head(address, credentials, GetIdentity(), Identity, patience_s)
            check_python(identity)
        else:
            identity = Identity(_wait_for_head(head[2][0]), settings)
        agent = AgentProcess(
            options, folders, credentials, identity, ip, address, template, guard, head, early
        )
    except BaseException:
        folders.remove(stopped=False)
        raise
    agent.run(on_started, lifeline)


def _fork(serve: Callable[..., NoReturn], extra: socket.socket | None, sock: socket.socket) -> int:
    if pid := os.fork():
        return pid
    try:
        inherited = [sock] if extra is None else [sock, extra]
        os.setsid()  # signals for the node are the agent's to act on
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        linux.close_fds_except(*(each.fileno() for each in inherited))
        serve(*inherited)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)


def _serve_template(sock: socket.socket) -> NoReturn:
    from shoal.processes.template import serve

    serve(sock)


def _wait_for_head(lifeline: socket.socket) -> str:
    answer = lifeline.recv(2**16).decode()
    if not answer or answer.startswith("!"):
        raise ValueError(answer[1:] or "The head ended as it started. Its output says why.")
    return answer
