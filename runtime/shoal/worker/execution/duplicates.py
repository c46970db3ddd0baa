"""The unnamed actors and groups that a moving actor's constructor makes a second time.

The first ones live on, and the state brings their handles. So the duplicates may find no room while
the constructor waits for them. And afterwards they would stay: a group has no count of its handles,
and an actor lives while it has a call, which may be a loop.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from shoal.model.ids import ObjectId, is_actor_id
from shoal.wire.messages import head as api
from shoal.worker.backend import Backend
from shoal.worker.execution.exiting import collect_garbage
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.ownership.owner import Owner

_LOOK_S = 1.0
_PATIENT_LOOKS = 3


class Duplicates:
    def __init__(self, poller: LeaderFollowers, owner: Owner, backend: Backend) -> None:
        self._poller = poller
        self._owner = owner
        self._backend = backend
        self._made = backend.execution.made_again

    @contextmanager
    def watched(self, on_no_room: Callable[[], bool]) -> Iterator[Callable[[], object]]:
        """Until what it gives is called. If `on_no_room` agrees, those with none are ended."""
        is_over = threading.Event()

        def watch() -> None:
            looks: dict[ObjectId, int] = {}
            while not is_over.wait(_LOOK_S):
                waiting = list(filter(self._has_no_room, list(self._made)))
                looks = {each: looks.get(each, 0) + 1 for each in waiting}
                if max(looks.values(), default=0) >= _PATIENT_LOOKS and not is_over.is_set():
                    if not on_no_room():
                        return
                    self.end(waiting)

        threading.Thread(target=watch, name="shoal-duplicates", daemon=True).start()
        try:
            yield is_over.set
        finally:
            is_over.set()

    def _has_no_room(self, made: ObjectId) -> bool:
        ask = self._backend.ask
        if is_actor_id(made):
            rows: list[api.ActorRow] = ask(api.ListActors(id=made), list[api.ActorRow])
            return any(row.state == api.PENDING_CREATION and not row.node_id for row in rows)
        group: api.GroupRow | None = ask(api.FindGroup(made), api.GroupRow | None)
        return group is not None and group.state == api.PENDING

    def take(self) -> dict[ObjectId, Callable[[], Any]]:
        """Those so far, each with a weak reference to its handle."""
        return {each: self._made.pop(each) for each in list(self._made)}

    def end_unless_used(self, made: dict[ObjectId, Callable[[], Any]]) -> None:
        """Once the state is in. One that is still used may need the others."""
        if any(handle() is not None for handle in made.values()):
            collect_garbage()
        if not any(handle() is not None for handle in made.values()):
            self.end([] if self._are_lent_out(list(made)) else list(made))

    def _are_lent_out(self, made: list[ObjectId]) -> bool:
        """To any but each other."""
        with self._poller.lock:
            channels = filter(None, map(self._owner.actors.channels.get, made))
            their_own = {channel.latest.worker_id for channel in channels}
            return any(
                link.peer not in their_own and not lent.keys().isdisjoint(made)
                for link, lent in self._owner.references.lent.items()
            )

    def end(self, made: list[ObjectId]) -> None:
        for each in reversed(made):  # the actors in a group before it
            if is_actor_id(each):
                self._backend.calls.kill_actor(each, restart=False)
            else:
                self._backend.groups.remove(each)
