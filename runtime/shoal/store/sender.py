"""The sending end of transfers.

A node that several ask for one object points most of them at earlier pullers, which pass the bytes
on as they arrive. A broadcast is thus a tree (`tree.py`). A puller whose parent fails asks again.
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
from shoal.store.opening import open_stream
from shoal.store.space import Space
from shoal.store.stream import Stream
from shoal.store.table import Extent, Slot
from shoal.store.tree import Tree
from shoal.wire.visits import Breaker

if TYPE_CHECKING:
    from shoal.store.mapping import ArenaMapping
    from shoal.wire.loop import Loop

_POLL_S = 0.002
_TREE_LIFE_S = 10.0  # and for as long after as its source is sending


class _Transfer:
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


class Sender:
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
        self._transfers: dict[bytes, set[_Transfer]] = {}
        self._trees: dict[bytes, Tree] = {}
        self._listener = Listener(loop, listener, self._serve)

    def pullers(self) -> set[bytes]:
        return {each.puller for transfers in self._transfers.values() for each in transfers}

    def on_node_died(self, node_id: bytes) -> None:
        for transfers in self._transfers.values():
            for transfer in transfers:
                if transfer.puller == node_id:
                    transfer.breaker.trip()

    def close(self) -> None:
        self._listener.close()

    # On the loop

    def _decide(self, transfer: _Transfer, deadline: float) -> None:
        if transfer.ended or self._space.closed:
            return
        self._space.collect()
        key, entry = transfer.key, self._space.table.entries.get(transfer.key)
        is_alone = stream.travels_alone(transfer.size_bytes, transfer.insists)
        # Only bytes that are flowing are passed on, and never in a batch, which ends as a whole.
        # So two pullers never wait for each other.
        filling = self._loader.inflow_of(key) if entry is None and is_alone else None
        held = entry if filling is None else filling.slot
        if held is None and (self._is_unsealed(key) or self._loader.is_loading(key)):
            # A result's reply may overtake its seal, and a referral a claim for room.
            if self._loop.now() < deadline:
                self._loop.call_later(_POLL_S, partial(self._decide, transfer, deadline))
            else:
                transfer.decided.put(
                    (stream.LATER if self._is_unsealed(key) else stream.MISSING, b"")
                )
            return
        if held is None or held.size_bytes != transfer.size_bytes:
            transfer.decided.put((stream.MISSING, b""))
            return
        if parent := self._parent_for(transfer):
            transfer.decided.put((stream.ELSEWHERE, parent))
            return
        if entry is not None:
            transfer.slot, transfer.extent = entry.slot, entry.extent
        elif filling is not None:
            transfer.slot, transfer.filling = filling.slot, filling
        if transfer.slot is not None:
            self._space.table.pin(transfer.slot)
            transfer.arena = self._space.arena.mapping
        self._transfers.setdefault(key, set()).add(transfer)
        transfer.decided.put((stream.SENDING, b""))

    def _parent_for(self, transfer: _Transfer) -> bytes:
        """The node that is to send in place of this one, if any."""
        if transfer.insists or transfer.size_bytes < stream.TREE_BYTES:
            return b""
        key = transfer.key
        if (tree := self._trees.get(key)) is None:
            tree = self._trees[key] = Tree(transfer.size_bytes)
            self._loop.call_later(_TREE_LIFE_S, partial(self._forget_tree, key))
        return tree.place(transfer.puller, source_is_idle=key not in self._transfers)

    def _forget_tree(self, key: bytes) -> None:
        if key in self._transfers:
            self._loop.call_later(_TREE_LIFE_S, partial(self._forget_tree, key))
        else:
            del self._trees[key]

    def _end(self, transfer: _Transfer) -> None:
        transfer.ended = True
        if transfer.sent:
            self._space.totals.sent_bytes += transfer.size_bytes
        if transfer.slot is not None:
            self._space.unpin(transfer.slot)
        if transfer.damage:
            self._loader.on_damaged(transfer.key, transfer.slot or transfer.extent, transfer.damage)
        transfers = self._transfers.get(transfer.key, set())
        transfers.discard(transfer)
        if not transfers:
            self._transfers.pop(transfer.key, None)

    # On a connection's thread

    def _serve(self, sock: socket.socket, breaker: Breaker) -> None:
        puller = open_stream(sock, stream.IDLE_S)
        with puller.sock:
            self._serve_batches(puller, breaker)

    def _serve_batches(self, puller: Stream, breaker: Breaker) -> None:
        while True:
            (count,) = stream.COUNT.unpack(puller.receive(stream.COUNT.size))
            requests = stream.REQUEST.iter_unpack(puller.receive(count * stream.REQUEST.size))
            transfers = [_Transfer(request, breaker) for request in requests]
            decide = partial(self._decide, deadline=self._loop.now() + stream.ANSWER_WITHIN_S)
            self._space.from_thread(partial(_for_each, decide, transfers))
            try:
                _answer_all(puller, transfers)
            finally:
                self._space.from_thread(partial(_for_each, self._end, transfers))


def _for_each(act: Callable[[_Transfer], None], transfers: list[_Transfer]) -> None:
    for transfer in transfers:
        act(transfer)


def _answer_all(puller: Stream, transfers: list[_Transfer]) -> None:
    for transfer in transfers:
        try:
            _answer(puller, transfer)
        except DamagedError as error:
            transfer.damage = str(error)
            raise ConnectionError(transfer.damage) from None
        except Empty:
            raise TimeoutError("the store has stopped") from None
    if puller.lends_pages and puller.receive(1) != stream.RECEIVED:
        raise ConnectionError("the puller is out of step")
    if not all(
        transfer.filling.wait_until_sound(stream.IDLE_S)
        for transfer in transfers
        if transfer.filling
    ):
        raise ConnectionError("the source of this node failed")
    puller.send(stream.SOUND)


def _answer(puller: Stream, transfer: _Transfer) -> None:
    puller.send(stream.ANSWER.pack(*transfer.decided.get(timeout=stream.IDLE_S)))
    if transfer.slot is not None:
        _send_slot(puller, transfer, transfer.slot.place)
    elif transfer.extent is not None:
        for data in read_extent(transfer.extent, bounce_buffers(transfer.size_bytes, STEP_BYTES)):
            puller.send(data)
    else:
        return
    transfer.sent = True


def _send_slot(puller: Stream, transfer: _Transfer, place: int | str) -> None:
    if isinstance(place, int):
        assert transfer.arena is not None
        _send_range(transfer, partial(puller.send_mapped, transfer.arena), place)
        return
    try:
        fd = os.open(place, os.O_RDONLY)
        try:
            _send_range(transfer, partial(puller.send_file, fd), 0)
        finally:
            os.close(fd)
    except (FileNotFoundError, EOFError):
        raise DamagedError(f"its file {place} is missing or has been cut short") from None


def _send_range(transfer: _Transfer, send: Callable[[int, int], None], offset: int) -> None:
    sent_bytes = 0
    while sent_bytes < transfer.size_bytes:
        ready_bytes: int | None = transfer.size_bytes
        if transfer.filling is not None:
            ready_bytes = transfer.filling.wait_beyond(sent_bytes, stream.IDLE_S)
        if ready_bytes is None:
            raise ConnectionError("the source of this node failed")
        send(offset + sent_bytes, ready_bytes - sent_bytes)
        sent_bytes = ready_bytes
