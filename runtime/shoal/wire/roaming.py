"""Links that go on, with nothing lost or reordered, when the owner at one end moves to an heir.

A roaming link runs over one plain link after another, its *carriers*. It comes about in three ways.

    opened      To an owner by its id. Its messages are kept until that answers `Reached`. If the
                process that the id names does not, the head says where the owner is now.
    followed    `Relocated` has come on it. The heir is dialled with the ticket, and once it has
                answered, the old carrier gets `Parted`. A plain link is hollowed out for this, so
                that tables which are keyed by it stay as they are.
    inherited   The heir's end of that. It delivers what the giver has forwarded, up to `Parted`,
                before what the peer has sent on the new carrier.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from shoal.model.ids import NodeId, ProcessId, is_node_id, node_of, port_of
from shoal.wire.head_client import HeadClient
from shoal.wire.head_session import read_answer
from shoal.wire.host import Host, Link, Receiver, Timer
from shoal.wire.messages.hand_over import FindHeir, Parted, Reach, Reached, Relocated
from shoal.wire.messages.head import Answer
from shoal.wire.messages.processes import DependsOn

# The address of a pod that has gone may swallow a dial for minutes.
_SLOW_DIAL_S = 0.5
_ENDED = "it has ended"


class Roaming:
    """One process's roaming links, and the nodes that it depends on, for all of its owners."""

    def __init__(
        self,
        host: Host,
        head: HeadClient,
        dead_nodes: Mapping[NodeId, str],
        node_id: NodeId,
        tell: Callable[[DependsOn], object],
    ) -> None:
        self.host = host
        self.depended_on: dict[NodeId, None] = {}
        self._node_id = node_id
        self._tell = tell
        self.links: dict[Link, RoamingLink] = {}  # by the link that the receiver knows
        self._head = head
        self._dead_nodes = dead_nodes
        self._last_dead = b""

    def depend_on(self, peer: bytes) -> None:
        """Sees to it that this process hears of the death of that peer's node."""
        node_id = node_of(peer)
        if node_id in self.depended_on or node_id == self._node_id or node_id in self._dead_nodes:
            return
        if is_node_id(node_id) and port_of(node_id):  # else it stands for no node
            self.depended_on[node_id] = None
            self._tell(DependsOn([node_id]))

    def open(self, owner: ProcessId, receiver: Receiver) -> Link:
        link = RoamingLink(self, owner, receiver)
        link.seek(owner)
        return link

    def follow(self, link: Link, message: Relocated) -> None:
        if (roaming := self.links.get(link)) is None:
            roaming = RoamingLink(self, link.peer, link.receiver, link)
        roaming.follow(message)

    def dial(self, process_id: ProcessId, receiver: Receiver) -> Link:
        carrier = self.host.connect(process_id, receiver)
        if why := self._dead_nodes.get(node_of(process_id)):
            carrier.close(why)
        self.depend_on(process_id)
        return carrier

    def find_heir(self, owner: ProcessId, found: Callable[[ProcessId | None], object]) -> None:
        def on_answer(answer: Answer) -> None:
            found(read_answer(answer, ProcessId | None))

        self._head.request(FindHeir(owner), on_answer)

    def on_node_died(self, node_id: NodeId, why: str) -> None:
        self.depended_on.pop(node_id, None)
        if node_id == self._last_dead:  # each of its owners says so
            return
        self._last_dead = node_id
        for link in list(self.links.values()):
            for carrier in link.carriers():
                if carrier.peer.endswith(node_id):
                    carrier.close(why)


class RoamingLink:
    def __init__(
        self, roaming: Roaming, peer: bytes, receiver: Receiver, hollow: Link | None = None
    ) -> None:
        self.peer = peer
        self.receiver = receiver
        self.closed = False
        self.established = hollow is not None
        self._roaming = roaming
        self._face: Link = hollow or self
        self._carrier: Link | None = None
        self._former: list[Link] = []  # carriers that have yet to be closed by their givers
        self._parting: Link | None = None  # the one of those that is owed `Parted`
        self._is_reached = self._has_spoken = False  # on this carrier
        self._kept: list[Any] | None = None  # to be sent on the next carrier
        self._slow_dial: Timer | None = None
        # While an inherited link waits for the end of its mail
        self._mail: list[Any] | None = None
        self._direct: list[Any] = []
        self._closed_because: str | None = None
        roaming.links[self._face] = self
        if hollow is not None:
            self._carrier = roaming.host.hollow_out(hollow, self)
            self._carrier.receiver = self

    def carriers(self) -> list[Link]:
        return [*self._former, *filter(None, [self._carrier])]

    # Link

    @property
    def backlog_bytes(self) -> int:
        unheard = self._has_spoken and not (self.closed or self._is_reached)
        return unheard + sum(carrier.backlog_bytes for carrier in self.carriers())

    def send(self, message: Any) -> None:
        self._has_spoken = True
        if self._kept is not None:
            self._kept.append(message)
        if self._carrier is not None:
            self._carrier.send(message)

    def close(self, reason: str = "closed") -> None:
        if self.closed:
            return
        self.closed = self._face.closed = True
        carriers, self._carrier, self._former = self.carriers(), None, []
        self._kept = self._mail = None
        for carrier in carriers:
            carrier.close(reason)
        del self._roaming.links[self._face]
        self._roaming.host.call_soon(partial(self._tell_closed, reason))

    def _tell_closed(self, reason: str) -> None:
        self._face.receiver.on_closed(self._face, reason)

    # Opened

    def seek(self, process_id: ProcessId) -> None:
        abandoned, self._kept = self._carrier, self._kept or []
        carrier = self._carrier = self._roaming.dial(process_id, self)
        for message in (Reach(self.peer), *self._kept):
            carrier.send(message)
        if abandoned is not None:
            abandoned.close("its owner has moved")
        self._slow_dial = self._roaming.host.call_later(_SLOW_DIAL_S, partial(self._doubt, carrier))

    def _doubt(self, carrier: Link) -> None:
        if carrier is self._carrier and not carrier.established:
            self._roaming.find_heir(self.peer, partial(self._on_heir_found, carrier, None))

    def _on_heir_found(self, tried: Link, failure: str | None, heir: ProcessId | None) -> None:
        if tried is not self._carrier or (failure is None and tried.established):
            return
        if heir is not None and heir != tried.peer:
            self.established = False
            self.seek(heir)
        elif failure is not None:
            self.close(failure)

    # Followed

    def follow(self, message: Relocated) -> None:
        self._parting, self._is_reached, self._has_spoken = self._carrier, False, False
        self._former = self.carriers()
        self._carrier = self._roaming.dial(message.heir, self)
        self._carrier.send(Reach(message.owner, message.ticket))

    # Inherited

    @property
    def awaits_peer(self) -> bool:
        return self._mail is not None and self._carrier is None

    def await_peer(self) -> None:
        self._kept, self._mail = [], []

    def attach(self, carrier: Link, messages: list[Any]) -> None:
        kept, self._kept = self._kept or [], None
        self._carrier, carrier.receiver = carrier, self
        self._roaming.depend_on(carrier.peer)
        self.established = self._is_reached = True
        for message in (Reached(True), *kept):
            carrier.send(message)
        self._direct += messages

    def add_mail(self, messages: list[Any]) -> None:
        if self._mail is not None:
            self._mail += messages

    def end_mail(self, established: bool, closed_because: str | None) -> None:
        """If the old carrier broke, there may be a gap, and nothing after that is delivered."""
        mail, self._mail = self._mail, None
        direct, self._direct = self._direct, []
        self.established |= established
        self._deliver(mail or [])
        if closed_because is None:
            self._deliver(direct)
            closed_because = self._closed_because
        if closed_because is not None:
            self.close(closed_because)

    # As the receiver of its carriers

    def on_messages(self, carrier: Link, messages: list[Any]) -> None:
        if carrier is not self._carrier:
            return
        if not self._is_reached:
            answer, *messages = messages
            if answer != Reached(True):
                carrier.close(_ENDED)
                return
            self._on_reached()
        if self._mail is None:
            self._deliver(messages)
        else:
            self._direct += messages

    def _on_reached(self) -> None:
        self.established = self._is_reached = True
        self._kept = None
        if self._slow_dial is not None:
            self._slow_dial.cancel()
        if (parting := self._parting) is not None:
            self._parting = None
            parting.send(Parted())

    def _deliver(self, messages: list[Any]) -> None:
        if messages and not self.closed:
            self._face.receiver.on_messages(self._face, messages)

    def on_closed(self, carrier: Link, reason: str) -> None:
        if carrier in self._former:
            self._former.remove(carrier)
        elif carrier is not self._carrier:
            return
        elif self._kept is not None:
            self.established = carrier.established and reason != _ENDED
            self._roaming.find_heir(self.peer, partial(self._on_heir_found, carrier, reason))
        elif self._mail is not None:
            self._closed_because = reason
        else:
            self.close(reason)


class Lobby:
    """Holds links that have sent `Reach`, while their owner is between two processes."""

    def __init__(self) -> None:
        self._waiting: dict[Link, list[Any]] = {}

    def add(self, link: Link, messages: list[Any]) -> None:
        link.receiver, self._waiting[link] = self, messages

    def take_all(self) -> dict[Link, list[Any]]:
        waiting, self._waiting = self._waiting, {}
        return waiting

    def on_messages(self, link: Link, messages: list[Any]) -> None:
        if link in self._waiting:
            self._waiting[link] += messages

    def on_closed(self, link: Link, _reason: str) -> None:
        self._waiting.pop(link, None)


def turn_away(link: Link, _messages: object = None) -> None:
    """The peer closes the link. Closing it here, with messages unread, could lose the answer."""
    link.receiver = Lobby()
    link.send(Reached(False))
