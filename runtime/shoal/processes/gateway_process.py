"""The gateway as a helper of the head's node, which holds its ports for as long as it lives."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable
from functools import partial

import msgspec

from shoal.gateway.orders import LIFELINE_FD, READY, GatewayOrders
from shoal.launch.options import NodeOptions, Started
from shoal.launch.spawn import python_command, spawn
from shoal.model.settings import DEFAULT_DASHBOARD_PORT
from shoal.processes.ports import and_loopback, bind_all
from shoal.processes.supervised import Supervised, start_child
from shoal.wire import sockets
from shoal.wire.loop import Loop
from shoal.wire.messages.processes import Membership


def start_gateway(
    loop: Loop,
    options: NodeOptions,
    membership: Membership,
    started: Started,
    on_running: Callable[[Supervised], object],
) -> None:
    """Fills in the addresses of `started`. With only a dashboard, the first visit starts it."""
    hosts = and_loopback(started.node_ip_address)
    reserved: list[socket.socket] = []
    listeners: list[socket.socket] = []
    if options.client_port is not None:
        reserved = bind_all(_reserve, hosts, options.client_port, "--client-port")
        started.client_address = _address_of(reserved[0], started.node_ip_address)
    if options.dashboard_port is not None:
        hosts = [sockets.resolve(options.dashboard_host)] if options.dashboard_host else hosts
        listeners = _listen_for_http(hosts, options.dashboard_port, options.started_by == "init")
        started.dashboard_url = _address_of(listeners[0], started.node_ip_address)
    orders = msgspec.msgpack.encode(
        GatewayOrders(
            started.token,
            membership,
            [sockets.format_address(*sock.getsockname()[:2]) for sock in reserved],
            len(listeners),
        )
    )
    start = partial(_spawn, listeners, reserved)

    def on_first_visit(_events: int) -> None:
        for listener in listeners:
            loop.unwatch(listener.fileno())
        on_running(Supervised(loop, "gateway", start, orders))

    if reserved:
        child = start_child(start, orders)
        if (answer := child[0].recv(2**16)) != READY:
            os.waitpid(child[1], 0)
            raise OSError(answer[1:].decode() or "The gateway ended as it started.")
        on_running(Supervised(loop, "gateway", start, orders, child))
    else:
        for listener in listeners:
            loop.watch(listener.fileno(), on_first_visit)


def _spawn(
    listeners: list[socket.socket], _kept_open: list[socket.socket], lifeline: socket.socket
) -> int:
    fds = dict(enumerate(map(socket.socket.fileno, [lifeline, *listeners]), LIFELINE_FD))
    return spawn(python_command("shoal.gateway.main", "shoal-gateway"), fds)


def _reserve(ip: str, port: int) -> socket.socket:
    """It is bound and does not listen, so callers are refused while there is no gateway."""
    with sockets.listen_tcp(ip, port) as trial:
        port = trial.getsockname()[1]
    sock = socket.socket(sockets.family_of(ip))
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.bind((ip, port))
    return sock


def _listen_for_http(hosts: list[str], port: int, prefer_usual: bool) -> list[socket.socket]:
    if prefer_usual and not port:
        try:
            return bind_all(sockets.listen_tcp, hosts, DEFAULT_DASHBOARD_PORT, "")
        except OSError:
            pass
    return bind_all(sockets.listen_tcp, hosts, port, "--dashboard-port")


def _address_of(sock: socket.socket, node_ip: str) -> str:
    host, port = sock.getsockname()[:2]
    return sockets.format_address(node_ip if host in sockets.EVERYWHERE else host, port)
