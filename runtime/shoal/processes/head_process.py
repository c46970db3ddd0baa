"""The head's process. Its node starts it, and starts it again if it dies."""

from __future__ import annotations

import gc
import os
import select
import socket
import sys
import time
import traceback
from contextlib import suppress
from functools import partial
from random import Random
from typing import NoReturn

import msgspec

from shoal.launch import linux
from shoal.model.os_text import unescape
from shoal.model.settings import Settings
from shoal.node.memory_usage import memory_usage
from shoal.store.disk_room import DiskRoom
from shoal.wire.credentials import Credentials
from shoal.wire.host import HEAD_ID
from shoal.wire.loop import Loop

LIFELINE_FD, LISTENER_FD = 3, 4

_ROOM_PAUSE_S = 0.5
_COMPLAINT_PAUSE_S = 30.0


class HeadOrders(msgspec.Struct):
    token: str
    settings: Settings
    journal_dir: str  # as `os_text.escape` gives it
    durable: bool


class _WaitForRoom:
    """A head that cannot commit must tell no one anything, so all of it waits, and says why."""

    def __init__(self, lifeline: socket.socket) -> None:
        self._lifeline = lifeline
        self._quiet_until = 0.0

    def __call__(self, problem: str) -> None:
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _COMPLAINT_PAUSE_S
            text = f"shoal: {problem} The head waits until it can. Free some space on that disk."
            with suppress(OSError):  # the log may be on that disk
                print(text, file=sys.stderr, flush=True)
        if select.select([self._lifeline], [], [], _ROOM_PAUSE_S)[0]:
            os._exit(0)  # its node has ended


def main() -> NoReturn:
    serve(socket.socket(fileno=LIFELINE_FD), socket.socket(fileno=LISTENER_FD))


def serve(lifeline: socket.socket, listener: socket.socket) -> NoReturn:
    """Reads its orders from the lifeline, and answers with the cluster's id or "!" and an error."""
    from shoal.head.head import Head
    from shoal.head.journal import JournalError
    from shoal.head.journal_file import JournalFile

    try:
        linux.set_name("shoal-head")
        orders = msgspec.msgpack.decode(lifeline.recv(2**16), type=HeadOrders)
        loop = Loop(HEAD_ID, Credentials.with_token(orders.token))
        folder, wait = unescape(orders.journal_dir), _WaitForRoom(lifeline)
        room = DiskRoom(orders.settings.local_fs_capacity_threshold, [folder], memory_usage)
        allowance = partial(room.bytes_before_eviction, folder)
        journal = JournalFile(folder, orders.durable, loop.call_from_thread, wait, allowance)
        head = Head(loop, journal, orders.settings, Random())
        loop.flush()
        loop.serve(listener, head)
        loop.watch(lifeline.fileno(), lambda _: loop.stop())
        lifeline.send(head.identity.cluster_id.encode())
        gc.freeze()
        gc.enable()
        loop.run()
    except JournalError as error:
        lifeline.send(f"!{error}".encode())
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)
    os._exit(0)
