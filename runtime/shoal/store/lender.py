"""The sending end of transfers.

A node that is already sending a large object points the next puller at the one before it, which
passes the bytes on as they arrive. A broadcast is thus a chain in which each node sends about once.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from shoal.store import stream
from shoal.store.disk import STEP_BYTES, DamagedError, read_extent
from shoal.store.filling import Filling, bounce_buffers
from shoal.store.listener import Listener
from shoal.store.loader import Loader
from shoal.store.space import Space
from shoal.store.stream import Stream
from shoal.store.table import Extent, Slot
from shoal.wire.visits import Breaker

if TYPE_CHECKING:
    from shoal.store.mapping import ArenaMapping
    from shoal.wire.loop import Loop

_POLL_S = 0.002


class _Loan:
    """One request. The loop fills it in, and its connection's thread serves it."""

    def __init__(self, request: tuple[bytes, int, bytes, bool], breaker: Breaker) -> None:
        self.key, self.size_bytes, self.puller, self.insists = request
        self.breaker = breaker
        self.decided: SimpleQueue[tuple[bytes, bytes]] = SimpleQueue()
        self.slot: Slot | None = None
        self.arena: ArenaMapping | None = None
        self.filling: Filling | None = None
        self.extent: Extent | None = None
        self.ended = False
        self.sent = False
        self.damage = ""


class Lender:
    def __init__(
        self,
        loop: Loop,
        listener: socket.socket,
        space: Space,
        loader: Loader,
        is_unsealed: Callable[[bytes], bool],
    ) -> None:
        self._loop = loop
        self._space = space
        self._loader = loader
        self._is_unsealed = is_unsealed
        self._loans: dict[bytes, set[_Loan]] = {}
        self._chain_ends: dict[bytes, bytes] = {}
        self._listener = Listener(loop, listener, self._serve)

    def on_node_died(self, node_id: bytes) -> None:
        for loans in self._loans.values():
            for loan in loans:
                if loan.puller == node_id:
                    loan.breaker.trip()

    def close(self) -> None:
        self._listener.close()

    # On the loop

    def _decide(self, loan: _Loan, deadline: float) -> None:
        if loan.ended or self._space.closed:
            return
        key, entry = loan.key, self._space.table.entries.get(loan.key)
        is_large = loan.size_bytes > stream.LARGE_BYTES
        # Only bytes that are flowing are passed on, so two pullers never wait for each other.
        filling = self._loader.inflow_of(key) if entry is None and is_large else None
        held = entry if filling is None else filling.slot
        if held is None and (self._is_unsealed(key) or self._loader.is_loading(key)):
            # A result's reply may overtake its seal, and a chain may overtake a claim for room.
            if self._loop.now() < deadline:
                self._loop.call_later(_POLL_S, partial(self._decide, loan, deadline))
            else:
                loan.decided.put((stream.LATER if self._is_unsealed(key) else stream.MISSING, b""))
            return
        if held is None or held.size_bytes != loan.size_bytes:
            loan.decided.put((stream.MISSING, b""))
            return
        if is_large:
            before = self._chain_ends.get(key, loan.puller)
            self._chain_ends[key] = loan.puller
            if before != loan.puller and not loan.insists:
                loan.decided.put((stream.ELSEWHERE, before))
                return
        if entry is not None:
            loan.slot, loan.extent = entry.slot, entry.extent
        elif filling is not None:
            loan.slot, loan.filling = filling.slot, filling
        if loan.slot is not None:
            self._space.table.pin(loan.slot)
            loan.arena = self._space.arena.mapping
        self._loans.setdefault(key, set()).add(loan)
        loan.decided.put((stream.SENDING, b""))

    def _end(self, loan: _Loan) -> None:
        loan.ended = True
        if loan.sent:
            self._space.totals.sent_bytes += loan.size_bytes
        if loan.slot is not None:
            self._space.unpin(loan.slot)
        if loan.damage:
            self._loader.on_damaged(loan.key, loan.slot or loan.extent, loan.damage)
        loans = self._loans.get(loan.key, set())
        loans.discard(loan)
        if not loans:
            self._loans.pop(loan.key, None)
            self._chain_ends.pop(loan.key, None)

    # On a connection's thread

    def _serve(self, sock: socket.socket, breaker: Breaker) -> None:
        puller = Stream(sock, stream.IDLE_S)
        while True:
            (count,) = stream.COUNT.unpack(puller.receive(stream.COUNT.size))
            requests = stream.REQUEST.iter_unpack(puller.receive(count * stream.REQUEST.size))
            loans = [_Loan(request, breaker) for request in requests]
            decide = partial(self._decide, deadline=self._loop.now() + stream.ANSWER_WITHIN_S)
            self._space.from_thread(partial(_for_each, decide, loans))
            try:
                _lend(puller, loans)
            finally:
                self._space.from_thread(partial(_for_each, self._end, loans))


def _for_each(act: Callable[[_Loan], None], loans: list[_Loan]) -> None:
    for loan in loans:
        act(loan)


def _lend(puller: Stream, loans: list[_Loan]) -> None:
    for loan in loans:
        try:
            _answer(puller, loan)
        except DamagedError as error:
            loan.damage = str(error)
            raise ConnectionError(loan.damage) from None
        except Empty:
            raise TimeoutError("the store has stopped") from None
    if puller.receive(1) != stream.RECEIVED:
        raise ConnectionError("the puller is out of step")
    if not all(loan.filling.wait_until_sound(stream.IDLE_S) for loan in loans if loan.filling):
        raise ConnectionError("the source of this node failed")
    puller.send(stream.SOUND)


def _answer(puller: Stream, loan: _Loan) -> None:
    puller.send(stream.ANSWER.pack(*loan.decided.get(timeout=stream.IDLE_S)))
    if loan.slot is not None:
        _send_slot(puller, loan, loan.slot.place)
    elif loan.extent is not None:
        for data in read_extent(loan.extent, bounce_buffers(loan.size_bytes, STEP_BYTES)):
            puller.send(data)
    else:
        return
    loan.sent = True


def _send_slot(puller: Stream, loan: _Loan, place: int | str) -> None:
    if isinstance(place, int):
        assert loan.arena is not None
        _send_range(loan, partial(puller.send_mapped, loan.arena), place)
        return
    try:
        fd = os.open(place, os.O_RDONLY)
        try:
            _send_range(loan, partial(puller.send_file, fd), 0)
        finally:
            os.close(fd)
    except (FileNotFoundError, EOFError):
        raise DamagedError(f"its file {place} is missing or has been cut short") from None


def _send_range(loan: _Loan, send: Callable[[int, int], None], offset: int) -> None:
    sent_bytes = 0
    while sent_bytes < loan.size_bytes:
        ready_bytes: int | None = loan.size_bytes
        if loan.filling is not None:
            ready_bytes = loan.filling.wait_beyond(sent_bytes, stream.IDLE_S)
        if ready_bytes is None:
            raise ConnectionError("the source of this node failed")
        send(offset + sent_bytes, ready_bytes - sent_bytes)
        sent_bytes = ready_bytes
