"""Giving an owner away, whole and under its old id, to an *heir*: a worker that runs no user code.

1. The head names a node, and that node's agent an heir. Until then the owner works as ever.
2. The owner is packed and frozen. What comes in on its links from now on is kept as *mail*.
3. The heir unpacks it, and the head journals where it is. If the heir is lost by now, another is
   found for the same bytes: nothing has acted on them. The head waits for that until `HandedOver`.
4. The heir takes over. Each peer is sent `Relocated`, dials the heir, and answers `Parted`
   (`wire/roaming.py`). The mail is forwarded, so a peer that is slow holds up only its own link.

No link closes, so no one takes the owner for dead, and no protocol but this one knows of the move.
Whoever dials the old process later is turned away, and asks the head.

Two owners that share a link may move at once. The one with the lower id then follows the other's
`Relocated` though it is frozen, and the other leaves its peer's in the mail, for its heir.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from functools import partial
from typing import Any, Protocol

from shoal.model.ids import NodeId, ProcessId, node_of
from shoal.model.settings import MIB
from shoal.model.specs import JobSpec
from shoal.wire.frames import encode_frames
from shoal.wire.head_session import read_answer
from shoal.wire.host import Link
from shoal.wire.messages import hand_over as wire
from shoal.wire.messages.base import Message
from shoal.wire.messages.head import Answer, Request
from shoal.wire.messages.processes import NodeGone
from shoal.wire.roaming import Lobby, turn_away
from shoal.worker.ownership.owner import Owner
from shoal.worker.succession.estate import pack

_PART_BYTES = 8 * MIB
_RETRY_S = 0.05
_NO_NODE_S = 0.25


class Will(Protocol):
    """To whom an owner goes, when, and with what."""

    def node_question(self, avoid: list[NodeId]) -> Request:
        """The head answers it with a node, or None."""

    def heir_request(self) -> Message:
        """That node's agent answers it with `HeirFound`."""

    def is_ready(self) -> bool:
        """An heir waits. It is asked again until the owner can be packed."""

    def extra(self, heir: ProcessId) -> object:
        """What goes along in the estate. It is asked once, as the owner is packed."""


class WorkersWill:
    """Of an owner whose program has ended: it goes to a worker of its job, as near as can be."""

    def __init__(self, job: JobSpec, near: NodeId, detached: bool) -> None:
        self._job = job
        self._near = near
        self._detached = detached

    def node_question(self, avoid: list[NodeId]) -> Request:
        return wire.ChooseHeirNode(self._near, avoid)

    def heir_request(self) -> Message:
        return wire.WantHeir(self._job, self._detached)

    def is_ready(self) -> bool:
        return True

    def extra(self, heir: ProcessId) -> object:
        return None


class Bequest:
    def __init__(
        self,
        owner: Owner,
        home: Owner,
        will: Will,
        is_wanted: Callable[[], bool],
        staying: Callable[[], Container[Link]] = tuple,
    ) -> None:
        """`home` is the process's own owner, and `staying` gives the links that end with it."""
        self.is_done = False
        self.is_packed = False
        self.heir = b""  # once it has taken over
        self._owner = owner
        self._home = home
        self._host = home.host.real
        self._will = will
        self._is_wanted = is_wanted
        self._staying = staying
        self._estate = b""
        self._avoid: list[NodeId] = []
        self._link: Link | None = None  # to an agent, and then to the heir
        self._lobby = Lobby()
        self._tickets: dict[Link, int] = {}  # whose mail has not ended
        self._mail: list[wire.Mail | wire.MailEnd] = []
        home.on_node_died.append(self._on_node_died)
        self._choose_node()

    # Finding an heir

    def _choose_node(self) -> None:
        if self.is_packed or self._is_wanted():
            question = self._will.node_question(self._avoid)
            self._home.lookups.request(question, self._on_node_chosen)
        else:
            self._finish()

    def _on_node_chosen(self, answer: Answer) -> None:
        if (node_id := read_answer(answer, NodeId | None)) is None:
            self._avoid = []
            self._host.call_later(_NO_NODE_S, self._choose_node)
        elif self.is_packed or self._is_wanted():
            self._link = self._home.peers.roaming.dial(node_id, self)
            self._link.send(self._will.heir_request())
        else:
            self._finish()

    def _try_another(self) -> None:
        link, self._link = self._link, None
        assert link is not None
        link.close()
        self._avoid = [*self._avoid, node_of(link.peer)]
        self._host.call_later(_RETRY_S, self._choose_node)

    def _offer(self, heir: ProcessId) -> None:
        self._host.flush()
        if not self.is_packed:
            if not self._is_wanted():
                self._finish()
                return
            if not self._will.is_ready() or self._owner.overflow.unwritten:
                self._host.call_later(_RETRY_S, partial(self._offer, heir))
                return
            self._freeze(heir)
        link = self._link = self._home.peers.roaming.dial(heir, self)
        for start in range(0, len(self._estate), _PART_BYTES):
            link.send(wire.EstatePart(self._estate[start : start + _PART_BYTES]))
        self._owner.turn += 1
        link.send(wire.Offer(self._owner.id, self._owner.turn))

    def _freeze(self, heir: ProcessId) -> None:
        owner = self._owner
        staying, extra = self._staying(), self._will.extra(heir)
        self._host.flush()
        self._estate, self._tickets = pack(owner, staying, extra)
        self.is_packed = True
        owner.freeze()
        self._home.hosts[owner.id] = self._lobby.add
        for link in self._tickets:
            link.receiver = self

    def _on_recorded(self, link: Link, answer: Answer) -> None:
        if link is not self._link:
            return
        if link.closed or not read_answer(answer, bool):
            self._try_another()
            return
        self.heir, self._estate = link.peer, b""
        link.send(wire.TakeOver())
        self._home.lookups.request(wire.HandedOver(self._owner.id, self._owner.turn))
        del self._home.hosts[self._owner.id]
        for waiting in self._lobby.take_all():
            turn_away(waiting)
        for each, ticket in self._tickets.items():
            each.send(wire.Relocated(self._owner.id, link.peer, ticket))
        self._forward()

    # Mail

    def _on_mail(self, link: Link, messages: list[Any]) -> None:
        last, owner_id = messages[-1], self._owner.id
        if type(last) is wire.Relocated and owner_id < last.owner:
            self._home.peers.roaming.follow(link, messages.pop())
        if has_parted := type(last) is wire.Parted:
            messages.pop()
        if messages:
            self._mail.append(wire.Mail(self._tickets[link], encode_frames(messages)))
        if has_parted:
            self._mail.append(wire.MailEnd(self._tickets.pop(link), True, None))
            link.close()
        self._forward()

    def _forward(self) -> None:
        if self.heir and self._link is not None:
            mail, self._mail = self._mail, []
            for message in mail:
                self._link.send(message)
            if not self._tickets:
                self._link.send(wire.Settled())

    def _finish(self) -> None:
        link, self._link, self.is_done = self._link, None, True
        tickets, self._tickets = self._tickets, {}
        for each in [*tickets, *filter(None, [link])]:
            each.close("its heir is gone")
        self._host.call_soon(partial(self._home.on_node_died.remove, self._on_node_died))

    # Receiver

    def on_messages(self, link: Link, messages: list[Any]) -> None:
        if link in self._tickets:
            self._on_mail(link, messages)
        elif link is self._link:
            self._on_answer(link, messages[0])

    def _on_answer(self, link: Link, message: object) -> None:
        if isinstance(message, wire.Settled):
            self._finish()
        elif isinstance(message, wire.Accepted):
            request = wire.Bequeath(self._owner.id, link.peer, self._owner.turn)
            self._home.lookups.request(request, partial(self._on_recorded, link))
        elif isinstance(message, wire.HeirFound) and message.worker_id is not None:
            self._link = None
            link.close()
            self._host.call_later(0, partial(self._offer, message.worker_id))
        else:
            self._try_another()

    def on_closed(self, link: Link, reason: str) -> None:
        if (ticket := self._tickets.pop(link, None)) is not None:
            self._mail.append(wire.MailEnd(ticket, link.established, reason))
            self._forward()
        elif link is self._link and self.heir:
            self._finish()
        elif link is self._link:
            self._try_another()

    def _on_node_died(self, message: NodeGone) -> None:
        if self._link is not None and self._link.peer.endswith(message.node_id):
            self._link.close(message.reason)
