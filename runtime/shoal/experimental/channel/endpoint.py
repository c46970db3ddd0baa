"""One process's part in one channel: its ring, and its links to the other processes.

The links form a tree. The writer is its root, with the readers on its node and one relay for each
other node below it, and that node's other readers below the relay. An end, whether a close or a
death, floods the tree.
"""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable
from functools import partial
from typing import Protocol

from shoal.experimental.channel import relay
from shoal.experimental.channel.ends import Inlet, Outlet
from shoal.experimental.channel.link import ChannelLink, interrupt
from shoal.experimental.channel.ring import BROKEN, CLOSED, Ring, RingReader, RingWriter
from shoal.experimental.channel.spec import (
    ANYONE,
    ChannelSpec,
    Ended,
    Message,
    Placed,
    Refused,
    Relay,
    Seated,
)
from shoal.model.errors import RayChannelError, RaySystemError
from shoal.model.ids import NodeId, ip_of, node_of
from shoal.worker.node_access import NodeAccess


def lost(peer: bytes) -> str:
    return f"one of its processes, on node {node_of(peer).hex()} at {ip_of(peer)}, is gone"


class Watcher(Protocol):
    """What an endpoint uses of its process's hub."""

    id: bytes
    node_access: NodeAccess

    def watch(self, link: ChannelLink, endpoint: Endpoint) -> None: ...

    def hang_up(self, link: ChannelLink) -> None: ...

    def end_soon(self, endpoint: Endpoint, reason: str) -> None: ...

    def on_ended(self, endpoint: Endpoint, state: int, reason: str) -> None: ...


class Endpoint:
    def __init__(self, hub: Watcher, spec: ChannelSpec, ring: Ring) -> None:
        self.spec = spec
        self.ring = ring
        self.inlet: Inlet | None = None
        self.outlet: Outlet | None = None
        self.is_wanted: Callable[[], bool] | None = None
        self._hub = hub
        self._lock = threading.RLock()
        self._links: list[ChannelLink] = []
        self._ended = False
        self._vacant = dict(enumerate(spec.seats_on(node_of(hub.id))))
        self._senders: dict[NodeId, relay.Sender] = {}
        self._writer: RingWriter | None = None
        self._stream: socket.socket | None = None

    def open_outlet(self) -> Outlet:
        self._writer = writer = RingWriter(self.ring)
        writer.end = self.end
        for seat, node_id in enumerate(self.spec.far_nodes(), len(self._vacant)):
            self._senders[node_id] = relay.Sender(writer, seat, acknowledged=not self.spec.graph)
        self.outlet = Outlet(writer, list(self._senders.values()))
        return self.outlet

    def open_inlet(self, seat: int) -> Inlet:
        reader = RingReader(self.ring, seat)
        reader.end = self.end
        self.inlet = inlet = Inlet(reader, self._hub.node_access.after_borrows)
        return inlet

    def claim_seat(self, actor_id: bytes) -> int:
        with self._lock:
            for wanted in (actor_id, ANYONE):
                for seat, holder in self._vacant.items():
                    if holder == wanted:
                        del self._vacant[seat]
                        return seat
        raise RaySystemError("The channel has more readers than were listed when it was made.")

    def add_link(self, link: ChannelLink) -> None:
        with self._lock:
            self._links.append(link)
            self._hub.watch(link, self)
            if self._ended:
                self._hang_up()

    # Requests, each on the thread that checked its connection

    def on_attach(self, link: ChannelLink, actor_id: bytes) -> None:
        with self._lock:
            try:
                seat = self.claim_seat(actor_id)
            except RaySystemError as error:
                link.send(Refused(str(error)))
                return link.close()
            self._admit(link, Seated(seat, len(self.ring.ready)), self.ring.file.mapping.fd)

    def on_subscribe(self, link: ChannelLink) -> None:
        with self._lock:
            if (sender := self._senders.get(node_of(link.peer))) is None:
                link.send(Ended(CLOSED, self.ring.reason))
                link.close()
            elif sender.relay is None:
                sender.relay = link.peer
                self._admit(link, Relay(link.peer))
            else:
                link.send(Relay(sender.relay))
                link.close()

    def _admit(self, link: ChannelLink, answer: Message, fd: int | None = None) -> None:
        try:
            link.send(answer, fd)
        except OSError:
            self.end(BROKEN, lost(link.peer))
            raise
        self.add_link(link)

    def on_stream(self, link: ChannelLink) -> None:
        if (sender := self._senders.get(node_of(link.peer))) is None:
            return link.close()
        link.sock.settimeout(None)
        try:
            sender.run(link.sock)
        except OSError:
            self._hub.end_soon(self, lost(link.peer))

    # As a relay

    def start_relay(self, link: ChannelLink, stream: socket.socket) -> None:
        self._writer = writer = RingWriter(self.ring)
        self._stream = stream
        stream.settimeout(None)
        self.add_link(link)
        on_placed = (lambda: None) if self.spec.graph else partial(link.send, Placed())
        arguments = stream, writer, on_placed
        threading.Thread(
            target=self._receive, args=arguments, name="shoal-channel-relay", daemon=True
        ).start()

    def _receive(
        self, stream: socket.socket, writer: RingWriter, on_placed: Callable[[], object]
    ) -> None:
        try:
            relay.receive(stream, writer, on_placed)
        except (OSError, RayChannelError):
            pass
        finally:
            self._hub.end_soon(self, lost(self.spec.hub))

    # Ending

    def on_message(self, link: ChannelLink, message: Message) -> None:
        if isinstance(message, Placed) and (sender := self._senders.get(node_of(link.peer))):
            sender.on_placed()
        elif isinstance(message, Ended):
            self.end(message.state, message.reason)

    def end(self, state: int, reason: str) -> None:
        with self._lock:
            self.ring.end(state, reason)
            if self._ended:
                return
            self._ended = True
            self._hang_up()
        for sender in self._senders.values():
            sender.stop()
        if self._writer is not None:
            self._writer.extents.trim()
        self._hub.on_ended(self, state, reason)
        # The ends point here. With no cycle, the memory goes as soon as they do.
        self.inlet = self.outlet = self._writer = None
        self._senders = {}

    def _hang_up(self) -> None:
        while self._links:
            link = self._links.pop()
            try:
                link.send(Ended(self.ring.state[0], self.ring.reason))
            except OSError:
                pass
            self._hub.hang_up(link)
        if self._stream is not None:
            interrupt(self._stream)

    def abandon(self) -> None:
        self._lock, self._ended = threading.RLock(), True
        self.ring.abandon()
