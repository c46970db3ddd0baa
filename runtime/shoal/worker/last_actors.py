"""A driver ends its job's actors before it leaves, and waits for them.

Their last hooks can then print, and use the driver's objects, and have done their work by the time
that the program has exited. One whose handle another process holds goes after those that hold none.
"""

from __future__ import annotations

from time import monotonic

from shoal.model.ids import ObjectId, owner_of
from shoal.model.settings import ORPHAN_EXIT_GRACE_S
from shoal.wire.messages.head import Answer, EndActors
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.ownership.owner import Owner

_PATIENCE_S = ORPHAN_EXIT_GRACE_S + 2.0


def end_actors(owner: Owner, poller: LeaderFollowers) -> None:
    """What is left after the wait, the head ends once the driver has gone."""
    head, deadline = owner.head, monotonic() + _PATIENCE_S
    asked: set[ObjectId] = set()
    answers: list[Answer] = []
    while True:
        with poller.lock:
            first = _not_lent(owner, asked)
            # Even none are asked for once: a borrower that was dropped may be running its hooks.
            if answers and not first:
                first = None
            asked.update(first or ())
            answers.clear()
            head.request(EndActors(owner.id, first), answers.append)
        poller.wait(lambda: answers or head.link is None, max(deadline - monotonic(), 0.0))
        if first is None or not answers:
            return


def _not_lent(owner: Owner, asked: set[ObjectId]) -> list[ObjectId] | None:
    """None if no actor is lent, as there is no order to keep then."""
    channels = owner.actors.channels
    own = {each for each in channels if owner_of(each) == owner.id} - asked
    lent = {
        actor_id
        for link, borrowed in owner.references.lent.items()
        for actor_id in own & borrowed.keys()
        if channels[actor_id].latest.worker_id != link.peer
    }
    return list(own - lent) if lent else None
