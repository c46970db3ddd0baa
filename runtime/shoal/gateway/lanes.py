"""The gateway's side of `client/lane_opening.py`."""

from __future__ import annotations

import asyncio
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shoal.client.lane_opening import GREETING, TICKET_BYTES
from shoal.gateway.async_sockets import read_exactly, write_all


class Offer:
    def __init__(self) -> None:
        self.ticket = os.urandom(TICKET_BYTES)
        self.sock: socket.socket | None = None  # on loan, once the ticket has been shown
        self.is_over = asyncio.Event()


class Lanes:
    def __init__(self) -> None:
        self._offers: dict[bytes, Offer] = {}

    @contextmanager
    def offer(self) -> Iterator[Offer]:
        """For a stream that has proved the token. Its ticket and its lane end with the block."""
        offer = Offer()
        self._offers[offer.ticket] = offer
        try:
            yield offer
        finally:
            self._offers.pop(offer.ticket, None)
            offer.is_over.set()

    async def lend(self, sock: socket.socket, on_proven: Callable[[], object]) -> None:
        """To the stream whose ticket it shows, if any. Returns when it is no longer in use."""
        if (offer := self._offers.pop(await read_exactly(sock, TICKET_BYTES), None)) is not None:
            on_proven()
            await write_all(sock, GREETING)
            offer.sock = sock
            await offer.is_over.wait()
