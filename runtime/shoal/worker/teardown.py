"""How a process leaves the cluster: by a fault of Shoal's own, with its node, or when asked."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable

from shoal.model.errors import SHUT_DOWN, LocalRayletDiedError, RaySystemError
from shoal.store.client import StoreClient
from shoal.wire.host import Link
from shoal.wire.loop import Loop
from shoal.worker.interrupts import restore_handlers
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.ownership.actor_calls import ActorCalls
from shoal.worker.printing import write_safely
from shoal.worker.waiting import Waiter

_LAST_CALLS_S = 5.0


class Teardown:
    def __init__(
        self,
        loop: Loop,
        poller: LeaderFollowers,
        waiter: Waiter,
        agent: Link,
        store: StoreClient,
        actors: ActorCalls,
        say: Callable[[str], object],
    ) -> None:
        self._loop = loop
        self._poller = poller
        self._waiter = waiter
        self._agent = agent
        self._store = store
        self._actors = actors
        self._say = say

    def follow(self, actors: ActorCalls) -> None:
        """The process makes its calls through another owner from now on."""
        self._actors = actors

    def on_fault(self, error: Exception, link: Link | None) -> None:
        """Shoal's own code has raised, and left something half done that a `get` may wait for.

        What a peer's messages left is mended as after a reset, by breaking the link: its tasks are
        retried or fail. Nothing mends the rest, so then this process leaves the cluster.
        """
        cause = f"Shoal's own code failed with {error!a}"
        trace = "".join(traceback.format_exception(error))
        write_safely(sys.__stderr__, f"shoal: {cause}.\n{trace}")
        if link is None or link is self._agent:
            link = self._agent
            text = f"{cause}, and this process has left the cluster.\n{trace}"
            self._waiter.end(RaySystemError, text)
        link.close(cause)

    def on_link_closed(self, link: Link, reason: str) -> None:
        if link is self._agent:
            text = f"This process's node, {link.peer.hex()}, is gone: {reason}."
            self._waiter.end(LocalRayletDiedError, text)

    def deliver_last_calls(self, timeout_s: float = _LAST_CALLS_S) -> None:
        """Waits briefly until calls to actors that outlive this process are on their way."""
        actors, poller = self._actors, self._poller
        poller.wait(lambda: not actors.undelivered(), timeout_s)
        with poller.lock:
            if poller.running and (lost := actors.undelivered()):
                self._say(
                    f"This process is ending, and {len(lost)} of its calls, such as "
                    f"{lost[0].callee.spec.name}, have not reached their actors. They will not "
                    "run. Wait for their results before it ends."
                )

    def close(self) -> None:
        poller = self._poller
        with poller.lock:
            if poller.running:
                self._loop.flush()
            self._waiter.end(RaySystemError, SHUT_DOWN)
        poller.join()
        with poller.lock:
            self._store.close()
            self._loop.close()
        restore_handlers()

    def leave_in_child(self) -> None:
        """A child that the user forks must not speak on its parent's links, or keep them open."""
        self._waiter.abandon()
        self._store.abandon()
        self._loop.close()
