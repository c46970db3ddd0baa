"""One process's part in one channel: its ring, and its lines to the other processes.

The lines form a tree. The writer is its root, with the readers on its node and one relay for each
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
from shoal.experimental.channel.line import Line, interrupt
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

    def watch(self, line: Line, endpoint: Endpoint) -> None: ...

    def hang_up(self, line: Line) -> None: ...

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
        self._lines: list[Line] = []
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

    def add_line(self, line: Line) -> None:
        with self._lock:
            self._lines.append(line)
            self._hub.watch(line, self)
            if self._ended:
                self._hang_up()

    # Requests, each on the thread that checked its connection

    def on_attach(self, line: Line, actor_id: bytes) -> None:
        with self._lock:
            try:
                seat = self.claim_seat(actor_id)
            except RaySystemError as error:
                line.send(Refused(str(error)))
                return line.close()
            self._admit(line, Seated(seat, len(self.ring.ready)), self.ring.file.mapping.fd)

    def on_subscribe(self, line: Line) -> None:
        with self._lock:
            if (sender := self._senders.get(node_of(line.peer))) is None:
                line.send(Ended(CLOSED, self.ring.reason))
                line.close()
            elif sender.relay is None:
                sender.relay = line.peer
                self._admit(line, Relay(line.peer))
            else:
                line.send(Relay(sender.relay))
                line.close()

    def _admit(self, line: Line, answer: Message, fd: int | None = None) -> None:
        try:
            line.send(answer, fd)
        except OSError:
            self.end(BROKEN, lost(line.peer))
            raise
        self.add_line(line)

    def on_stream(self, line: Line) -> None:
        if (sender := self._senders.get(node_of(line.peer))) is None:
            return line.close()
        line.sock.settimeout(None)
        try:
            sender.run(line.sock)
        except OSError:
            self._hub.end_soon(self, lost(line.peer))

    # As a relay

    def start_relay(self, line: Line, stream: socket.socket) -> None:
        self._writer = writer = RingWriter(self.ring)
        self._stream = stream
        stream.settimeout(None)
        self.add_line(line)
        on_placed = (lambda: None) if self.spec.graph else partial(line.send, Placed())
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

    def on_message(self, line: Line, message: Message) -> None:
        if isinstance(message, Placed) and (sender := self._senders.get(node_of(line.peer))):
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
        while self._lines:
            line = self._lines.pop()
            try:
                line.send(Ended(self.ring.state[0], self.ring.reason))
            except OSError:
                pass
            self._hub.hang_up(line)
        if self._stream is not None:
            interrupt(self._stream)

    def abandon(self) -> None:
        self._lock, self._ended = threading.RLock(), True
        self.ring.abandon()
