"""A node's public ports, which are on its own address and on loopback."""

from __future__ import annotations

import errno
import socket
from collections.abc import Callable

from shoal.wire import sockets

_TRIES_FOR_A_FREE_PORT = 10


def and_loopback(ip: str) -> list[str]:
    """`kubectl port-forward` arrives on the pod's loopback address."""
    return list(dict.fromkeys([ip, sockets.LOOPBACK]))


def listen_for_metrics(ip: str, port: int) -> list[socket.socket]:
    flag = "--metrics-export-port"
    try:
        return bind_all(sockets.listen_tcp, and_loopback(ip), port, flag)
    except OSError:  # nodes on one machine may have the same port, each on its own address
        return bind_all(sockets.listen_tcp, [ip], port, flag)


def bind_all(
    bind: Callable[[str, int], socket.socket], hosts: list[str], port: int, flag: str
) -> list[socket.socket]:
    """The same port on each host. With 0, one that is free on all of them."""
    tries = 1 if port else _TRIES_FOR_A_FREE_PORT
    while True:
        bound: list[socket.socket] = []
        try:
            for host in hosts[:1] if hosts[0] in sockets.EVERYWHERE else hosts:
                bound.append(bind(host, bound[0].getsockname()[1] if bound else port))
            return bound
        except OSError as error:
            for sock in bound:
                sock.close()
            tries -= 1
            if not tries or error.errno != errno.EADDRINUSE:
                raise OSError(f"{error.strerror}. Choose another port with {flag}.") from None
