"""Whether a session's client is there, which the head is told, and the head's order to end."""

from __future__ import annotations

import os
from collections.abc import Sized

from msgspec import Raw, msgpack
from msgspec.structs import replace

from shoal.client import messages as say
from shoal.gateway.session.door import Arrival, Door
from shoal.gateway.session.line import Line
from shoal.model.ids import NodeId
from shoal.wire.host import Link
from shoal.wire.loop import Loop
from shoal.wire.messages.processes import Membership, NodeGone
from shoal.wire.messages.sessions import CloseSession, SessionRow, SessionStatus, StartSession
from shoal.wire.routing import handles


class Presence:
    """Use it with the driver's lock."""

    def __init__(self, loop: Loop, agent: Link, pending_tasks: Sized, order: StartSession) -> None:
        self.end_reason = ""
        self.line = Line(loop, pending_tasks, self._on_broken)
        self._door = Door(loop, order.id, self._admit)
        terms = order.terms
        self.row = SessionRow(
            order.id,
            terms.job.id,
            loop.own_id,
            self._door.port,
            terms.grace_s,
            terms.name,
            os.getpid(),
        )
        self._agent = agent
        self._has_left = False
        self._tells_of_places = terms.protocol >= say.PLACED_SINCE_PROTOCOL
        self._gateway: Membership | None = None

    def report(self) -> None:
        self._agent.send(SessionStatus(replace(self.row)))

    def _admit(self, arrival: Arrival) -> None:
        if self._has_left:
            arrival.close()
            return
        self.row.connections += 1
        self.row.connected = True
        self.report()
        if arrival.gateway != self._gateway:
            self._gateway = arrival.gateway
            self.tell_of_place(self.row.node_id)
        self.line.attach(arrival)

    def tell_of_place(self, node_id: NodeId) -> None:
        if self._tells_of_places and (gateway := self._gateway) is not None:
            self.line.send(say.Placed(Raw(msgpack.encode(gateway)), node_id != gateway.node.id))

    def _on_broken(self) -> None:
        if not self._has_left:
            self.row.connected = False
            self.report()

    def leave(self) -> int:
        """Sends the client on. Returns the count of connections, with the one that is to come."""
        self._has_left = True
        self._door.close()
        self.line.leave()
        return self.row.connections + self.row.connected

    def on_node_died(self, message: NodeGone) -> None:
        """A head that is frozen or cut off closes no connection."""
        if self._gateway is not None and self._gateway.node.id == message.node_id:
            self.line.detach()

    @handles(CloseSession)
    def on_close(self, _link: Link, order: CloseSession) -> None:
        if order.applies_to(self.row):
            self.end_reason = order.reason
