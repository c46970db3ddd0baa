"""A session's move to a new process on another node, its *successor*.

The head asks for it for as long as it is wanted. The owner moves as any other does
(`worker/succession/bequest.py`), and so keeps its id, which is the job's. The relay stops between
two frames and goes along in the estate. The client's stream then ends, and the gateway puts the
next one through to the successor, where the numbering of frames goes on.
"""

from __future__ import annotations

from collections.abc import Callable

from shoal.gateway.session.presence import Presence
from shoal.gateway.session.relay import Relay, RelayState
from shoal.model.ids import NodeId, ProcessId, node_of
from shoal.wire.host import Link
from shoal.wire.messages import sessions as wire
from shoal.wire.routing import handles, routes
from shoal.worker.driver import Driver
from shoal.worker.ownership.owner import Owner
from shoal.worker.succession.bequest import Bequest
from shoal.worker.succession.heir import Heir

_ORDER_HOLDS_S = 3.0
_OFFER_S = 30.0


class Leaving:
    """It is the `Will` of its bequests. Use it with the driver's lock."""

    def __init__(
        self,
        driver: Driver,
        order: wire.StartSession,
        presence: Presence,
        relay: Relay,
        has_settled: Callable[[], bool],
    ) -> None:
        self.has_left = False
        self._driver = driver
        self._order = order
        self._presence = presence
        self._relay = relay
        self._has_settled = has_settled
        self._bequest: Bequest | None = None
        self._wanted_until = 0.0
        self._is_ending = False
        driver.home.routes[wire.GetUploaded] = relay.uploads.on_get_uploaded

    @handles(wire.MoveSession)
    def on_move(self, _link: Link, _message: wire.MoveSession) -> None:
        driver = self._driver
        self._wanted_until = driver.loop.now() + _ORDER_HOLDS_S
        is_under_way = self._bequest is not None and not self._bequest.is_done
        if not (is_under_way or self.has_left) and self._has_settled():
            owner, home, staying = driver.owner, driver.home, {driver.agent}
            self._bequest = Bequest(owner, home, self, self._is_wanted, lambda: staying)

    def stay(self) -> None:
        """The session is ending."""
        self._is_ending = True

    def _is_wanted(self) -> bool:
        is_ordered = self._relay.is_paused or self._driver.loop.now() < self._wanted_until
        return is_ordered and not (self._is_ending or self._presence.end_reason)

    # Will

    def node_question(self, avoid: list[NodeId]) -> wire.ChooseSessionNode:
        return wire.ChooseSessionNode(avoid, may_be_own=self.has_left)

    def heir_request(self) -> wire.WantSuccessor:
        return wire.WantSuccessor(self._order)

    def is_ready(self) -> bool:
        self._relay.is_paused = True
        return self._relay.is_at_rest

    def extra(self, heir: ProcessId) -> object:
        self.has_left = True
        self._presence.tell_of_place(node_of(heir))
        return self._driver.process_id, tuple(self._relay.save())

    # Without the lock

    def finish(self) -> None:
        """Returns when the successor has all that it needs of this process."""
        bequest, uploads, waiter = self._bequest, self._relay.uploads, self._driver.waiter
        assert bequest is not None
        waiter.wait(lambda: bequest.is_done)
        if uploads.is_owed:
            with self._driver.poller.lock:
                successor = self._driver.home.peers.link(bequest.heir)
            waiter.wait(lambda: not uploads.is_owed or successor.closed)


class Arriving:
    """In a successor, until it has its session."""

    def __init__(self, driver: Driver, begin: Callable[[RelayState], object]) -> None:
        """With the lock. `begin` is called on the loop, once `driver` has the session's owner."""
        self._driver = driver
        self._begin = begin
        self._giver = b""
        self._answers: list[bytes] = []
        self._heir: Heir = Heir(driver.home, lambda: bool(self._heir.estates), self._equip)
        driver.home.routes.update(routes(self._heir, self))

    def _equip(self, owner: Owner) -> None:
        estate = self._heir.estates[owner.id]
        (giver, state), estate.extra = estate.extra, None
        self._driver.take_over(owner)
        self._begin(RelayState(*state))
        self._giver = giver

    def has_settled(self) -> bool:
        return all(estate.is_settled for estate in self._heir.estates.values())

    def wait(self) -> bool:
        """False if the session has gone elsewhere, stayed or died."""
        poller = self._driver.poller
        while not poller.wait(lambda: self._giver, _OFFER_S):
            if not (poller.running and self._heir.estates):  # with an estate it waits for the head
                return False
        return True

    def fetch(self, request: wire.GetUploaded) -> bytes | None:
        with self._driver.poller.lock:
            (link := self._driver.home.peers.link(self._giver)).send(request)
        self._driver.waiter.wait(lambda: self._answers or link.closed)
        return self._answers.pop() if self._answers else None

    @handles(wire.Uploaded)
    def on_uploaded(self, _link: Link, message: wire.Uploaded) -> None:
        self._answers.append(message.data)
