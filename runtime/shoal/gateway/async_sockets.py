"""Waiting in asyncio for sockets that it does not wrap, such as those of `ssl`."""

from __future__ import annotations

import asyncio
import socket
import ssl
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class AsyncioWatcher:
    """For an `Acceptor`."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def watch(self, fd: int, on_event: Callable[[int], object]) -> None:
        self._loop.add_reader(fd, on_event, 0)

    def unwatch(self, fd: int) -> None:
        self._loop.remove_reader(fd)

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> object:
        return self._loop.call_later(delay_s, callback)


def settle(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


async def until_ready(
    sock: socket.socket, to_write: bool = False, timeout_s: float | None = None
) -> None:
    """Or until the time is up."""
    loop, fd = asyncio.get_running_loop(), sock.fileno()
    (loop.add_writer if to_write else loop.add_reader)(fd, settle, ready := loop.create_future())
    timer = None if timeout_s is None else loop.call_later(timeout_s, settle, ready)
    try:
        await ready
    finally:
        if timer is not None:
            timer.cancel()
        (loop.remove_writer if to_write else loop.remove_reader)(fd)


async def retrying(sock: socket.socket, step: Callable[..., T], *args: Any, writes: bool) -> T:
    """Calls `step` again whenever the socket is ready, until it does not block."""
    while True:
        try:
            return step(*args)
        except BlockingIOError:
            to_write = writes
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as error:
            to_write = isinstance(error, ssl.SSLWantWriteError)
        await until_ready(sock, to_write)


async def read_exactly(sock: socket.socket, size_bytes: int) -> bytes:
    rest = memoryview(data := bytearray(size_bytes))
    while rest:
        if not (count := await retrying(sock, sock.recv_into, rest, writes=False)):
            raise ConnectionResetError
        rest = rest[count:]
    return bytes(data)


async def write_all(sock: socket.socket, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[await retrying(sock, sock.send, rest, writes=True) :]
