"""The head's process. Its node starts it, and starts it again if it dies."""

from __future__ import annotations

import gc
import os
import socket
import sys
import traceback
from random import Random
from typing import NoReturn

import msgspec

from shoal.launch import linux
from shoal.model.os_text import unescape
from shoal.model.settings import Settings
from shoal.wire.credentials import Credentials
from shoal.wire.host import HEAD_ID
from shoal.wire.loop import Loop

LIFELINE_FD, LISTENER_FD = 3, 4


class HeadOrders(msgspec.Struct):
    token: str
    settings: Settings
    journal_dir: str  # as `os_text.escape` gives it
    durable: bool


def main() -> NoReturn:
    serve(socket.socket(fileno=LIFELINE_FD), socket.socket(fileno=LISTENER_FD))


def serve(lifeline: socket.socket, listener: socket.socket) -> NoReturn:
    """Reads its orders from the lifeline, and answers with the cluster's id or "!" and an error."""
    from shoal.head.head import Head
    from shoal.head.journal import JournalError, JournalFile

    try:
        linux.set_name("shoal-head")
        orders = msgspec.msgpack.decode(lifeline.recv(2**16), type=HeadOrders)
        loop = Loop(HEAD_ID, Credentials.with_token(orders.token))
        head = Head(
            loop,
            JournalFile(unescape(orders.journal_dir), orders.durable),
            orders.settings,
            Random(),
        )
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
