"""A worker as the host of owners whose processes have ended. `bequest.py` has the protocol."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shoal.model.ids import ProcessId
from shoal.model.values import Stored
from shoal.wire.frames import decode_frames
from shoal.wire.host import Link
from shoal.wire.messages import hand_over as wire
from shoal.wire.messages.processes import NodeGone
from shoal.wire.roaming import Lobby, turn_away
from shoal.wire.routing import handles
from shoal.worker.ownership.owner import Owner
from shoal.worker.succession.bequest import Bequest, WorkersWill
from shoal.worker.succession.estate import unpack

_LEFT_BEHIND = "its owner has moved"


class Inheritance:
    """One estate, from its offer until it ends or moves on."""

    def __init__(self, home: Owner, data: bytes, turn: int) -> None:
        self.owner, self._moving, self._left_behind, self.extra = unpack(
            data, home.surroundings(), home.peers.roaming
        )
        self.owner.turn = self.turn = turn
        self.has_begun = self.is_settled = False
        self.bequest: Bequest | None = None
        self._home = home
        self._lobby = Lobby()
        home.hosts[self.owner.id] = self._lobby.add

    def begin(self, equip: Callable[[Owner], object]) -> None:
        home, owner, self.has_begun = self._home, self.owner, True
        owner.thaw(home.node_id)
        equip(owner)
        for link in self._left_behind:
            link.close(_LEFT_BEHIND)
        for node_id, why in home.peers.dead_nodes.items():
            if node_id not in owner.peers.dead_nodes:
                owner.on_node_gone(None, NodeGone(node_id, why.partition(" died: ")[2]))
        for entry in owner.copies.stored.values():
            for node_id in entry.value.nodes if type(entry.value) is Stored else ():
                home.peers.roaming.depend_on(node_id)
        home.hosts[owner.id] = self._on_reach
        for waiting, messages in self._lobby.take_all().items():
            self._on_reach(waiting, messages)

    def _on_reach(self, link: Link, messages: list[Any]) -> None:
        if not (ticket := messages[0].ticket):
            self.owner.greet(link, messages)
        elif (moving := self._moving.get(ticket)) is not None and moving.awaits_peer:
            moving.attach(link, messages[1:])
        else:
            turn_away(link)

    def on_mail(self, mail: wire.Mail) -> None:
        decode_frames(memoryview(mail.frames), messages := [])  # type: ignore[var-annotated]
        self._moving[mail.ticket].add_mail(messages)

    def on_mail_end(self, end: wire.MailEnd) -> None:
        self._moving.pop(end.ticket).end_mail(end.established, end.closed_because)

    def settle(self, reason: str) -> None:
        """Nothing more will come from the giver."""
        self.is_settled = True
        while self._moving:
            self._moving.popitem()[1].end_mail(False, reason)

    def end(self) -> None:
        home, owner, nobody = self._home, self.owner, Lobby()
        if self.has_begun:
            owner.unread.report_all()
            owner.leasing.say_farewell()
            owner.freeze()
        for link in [*owner.peers.known, *self._left_behind]:
            link.receiver = nobody
            link.close("its owner has ended")
        for link in self._lobby.take_all():
            turn_away(link)
        del home.hosts[owner.id]
        home.lookups.request(wire.EstateEnded(owner.id, self.turn))


class Heir:
    def __init__(
        self, home: Owner, is_ending: Callable[[], bool], equip: Callable[[Owner], object]
    ) -> None:
        """`equip` adds what this process does for each of its owners."""
        self.estates: dict[ProcessId, Inheritance] = {}
        self._home = home
        self._is_ending = is_ending
        self._equip = equip
        self._parts: dict[Link, list[bytes]] = {}
        self._givers: dict[Link, Inheritance] = {}
        home.on_link_closed.append(self._on_closed)
        home.on_node_died.append(self._on_node_died)
        home.on_head_replaced.append(self._on_head_replaced)

    def owners(self) -> list[Owner]:
        return [each.owner for each in self.estates.values() if each.has_begun]

    def is_needed(self) -> bool:
        """It first lets go of the estates that no one needs."""
        for owner_id, estate in list(self.estates.items()):
            if (bequest := estate.bequest) is not None:
                if bequest.is_done and bequest.is_packed:
                    del self.estates[owner_id]
                elif bequest.is_done:
                    self.estates.pop(owner_id).end()
            elif estate.is_settled:
                estate.owner.remains.tidy()
                if not estate.owner.is_needed():
                    self.estates.pop(owner_id).end()
        return bool(self.estates or self._parts)

    def pass_on(self, detached: bool) -> bool:
        """This process is ending. Call it again until it returns True."""
        is_needed = self.is_needed()
        for estate in self.estates.values():
            if estate.is_settled and estate.bequest is None:
                will = WorkersWill(estate.owner.job, self._home.node_id, detached)
                estate.bequest = Bequest(estate.owner, self._home, will, estate.owner.is_needed)
        return not is_needed

    @handles(wire.EstatePart)
    def on_part(self, link: Link, part: wire.EstatePart) -> None:
        self._parts.setdefault(link, []).append(part.data)

    @handles(wire.Offer)
    def on_offer(self, link: Link, offer: wire.Offer) -> None:
        data = b"".join(self._parts.pop(link))
        if self._is_ending() or offer.owner in self.estates:
            link.close("it is ending")
            return
        estate = Inheritance(self._home, data, offer.turn)
        self._givers[link] = self.estates[offer.owner] = estate
        link.send(wire.Accepted())

    @handles(wire.TakeOver)
    def on_take_over(self, link: Link, _message: wire.TakeOver) -> None:
        self._givers[link].begin(self._equip)

    @handles(wire.Mail)
    def on_mail(self, link: Link, mail: wire.Mail) -> None:
        self._givers[link].on_mail(mail)

    @handles(wire.MailEnd)
    def on_mail_end(self, link: Link, end: wire.MailEnd) -> None:
        self._givers[link].on_mail_end(end)

    @handles(wire.Settled)
    def on_settled(self, link: Link, message: wire.Settled) -> None:
        self._givers.pop(link).settle("")
        link.send(message)

    def _on_closed(self, link: Link, reason: str) -> None:
        self._parts.pop(link, None)
        if (estate := self._givers.pop(link, None)) is None:
            return
        if estate.has_begun:
            estate.settle(f"its owner ended while it was moving ({reason})")
        else:
            self.estates.pop(estate.owner.id).end()

    def _on_node_died(self, message: NodeGone) -> None:
        for owner in self.owners():
            owner.on_node_gone(None, message)

    def _on_head_replaced(self) -> None:
        for owner in self.owners():
            owner.head.reconnect()
