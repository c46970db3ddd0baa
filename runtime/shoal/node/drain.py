"""Leaving the cluster without loss.

The node takes no new work, and the head moves its restartable actors and its bundles. Meanwhile
its primaries are copied to other nodes and their owners told. It leaves when nothing runs on it,
nothing is stored only on it, none of its processes owns what others use and its callers have read
their answers, or at the deadline. Actors that cannot move run until then, and then their hooks.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from shoal.model.ids import NodeId, owner_of_key
from shoal.model.resources import OBJECT_STORE_MEMORY
from shoal.model.settings import MIB
from shoal.model.values import Stored
from shoal.wire.host import Link
from shoal.wire.messages.leases import Cause, Parting
from shoal.wire.messages.nodes import Adopt, Adopted, Drain, NodeLeaving
from shoal.wire.messages.references import Moved, MoveNoted
from shoal.wire.routing import handles

if TYPE_CHECKING:
    from shoal.node.agent import Agent
    from shoal.store.outcomes import Failure

_CHECK_S = 0.05
_BATCH_BYTES = 32 * MIB
_BATCHES_PER_NODE = 2
_LAST_WORDS_S = 0.3
_OUT_OF_TIME = "its node was drained, and the deadline came."


class Draining:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._reason = ""
        self._deadline = 0.0
        self._copying: dict[bytes, NodeId] = {}
        self._batches: dict[NodeId, int] = {}
        self._telling: set[bytes] = set()
        self._moved: dict[bytes, NodeId] = {}
        self._refused: set[tuple[bytes, NodeId]] = set()
        self._parting: list[Link] | None = None  # callers that have yet to answer

    @handles(Drain)
    def on_drain(self, _link: Link, message: Drain) -> None:
        self.begin(message.deadline_s, message.reason)

    def begin(self, timeout_s: float, reason: str) -> None:
        agent = self._agent
        deadline = agent.host.now() + timeout_s
        if agent.cluster.draining:
            self._deadline = min(self._deadline, deadline)
            return
        self._deadline, self._reason = deadline, reason
        agent.cluster.draining = True
        agent.cluster.on_load_changed()
        agent.cluster.report_now()
        for claim in agent.sharing.withdraw_all():
            claim.on_refused()
        agent.waiting.reconsider()
        agent.pool.idle_limit = 0
        self._check()

    def _check(self) -> None:
        agent = self._agent
        for lease in agent.leases.all:
            agent.leases.recall(lease)
        for worker in list(agent.pool.by_id.values()):
            if worker.tenant is None and not worker.spent:
                agent.pool.spend(worker)
        moving = self._move_primaries()
        has_drivers = agent.drivers or agent.driver_ends.awaited
        if not (moving or self._has_callers() or agent.pool.by_link or has_drivers):
            self._leave(self._reason)
        elif agent.host.now() >= self._deadline:
            self._give_up()
        else:
            agent.host.call_later(_CHECK_S, self._check)

    def _has_callers(self) -> bool:
        """One that hears of the node's end drops what it has not read, and runs that again."""
        if self._agent.leases.all:
            return True
        if self._parting is None:
            self._parting = self._agent.waiting.callers()
            for link in self._parting:
                link.send(Parting())
        return not all(link.closed for link in self._parting)

    @handles(Parting)
    def on_parting(self, link: Link, _message: Parting) -> None:
        self._parting = [each for each in self._parting or () if each is not link]

    def _give_up(self) -> None:
        """End the work by name, so that its callers know that it was no fault of its own."""
        agent = self._agent
        for lease in list(agent.leases.all):
            agent.leases.abort(lease, Cause.DRAINED, _OUT_OF_TIME)
        for actor in list(agent.hosting.actors.values()):
            moves = bool(actor.spec.max_restarts)  # it has had its time, and its callers wait
            agent.hosting.stop(actor, Cause.DRAINED, _OUT_OF_TIME, moves, orphaned=not moves)
        self._leave_after_hooks()

    def _leave_after_hooks(self) -> None:
        """Each actor that is left has a deadline of its own."""
        host = self._agent.host
        if any(actor.orphaned for actor in self._agent.hosting.actors.values()):
            host.call_later(_CHECK_S, self._leave_after_hooks)
        else:
            reason = f"{self._reason}, and the deadline came"
            host.call_later(_LAST_WORDS_S, partial(self._leave, reason))

    def _leave(self, reason: str) -> None:
        self._agent.cluster.head.send(NodeLeaving(f"it was drained: {reason}"))
        self._agent.exit(0, f"drained: {reason}")

    # Primaries

    def _move_primaries(self) -> bool:
        """Returns whether any are still on their way."""
        agent = self._agent
        nodes = agent.cluster.view.nodes
        takers = [
            node_id
            for node_id, node in nodes.items()
            if not node.load.draining and node.info.total.amounts.get(OBJECT_STORE_MEMORY)
        ]
        primaries = {value.key: value for value in agent.store.primaries()}
        self._telling &= primaries.keys()
        self._copying = {key: to for key, to in self._copying.items() if to in nodes}
        self._moved = {key: to for key, to in self._moved.items() if to in nodes}
        left = [
            value
            for key, value in primaries.items()
            if key not in self._copying and key not in self._moved
        ]
        for node_id in takers * _BATCHES_PER_NODE:
            if self._batches.get(node_id, 0) < _BATCHES_PER_NODE:
                left = self._send_batch(node_id, left)
        return bool(self._copying or self._telling or left)

    def _send_batch(self, node_id: NodeId, values: list[Stored]) -> list[Stored]:
        """Returns those that it has not sent."""
        batch, rest, size_bytes = [], [], 0
        for value in values:
            if size_bytes < _BATCH_BYTES and (value.key, node_id) not in self._refused:
                batch.append(value)
                size_bytes += value.size_bytes
                self._copying[value.key] = node_id
            else:
                rest.append(value)
        if batch:
            self._batches[node_id] = self._batches.get(node_id, 0) + 1
            self._agent.peers.link(node_id).send(Adopt(batch))
        return rest

    @handles(Adopted)
    def on_adopted(self, link: Link, message: Adopted) -> None:
        self._batches[link.peer] -= 1
        self._refused.update((key, link.peer) for key in message.failed)
        by_owner: dict[bytes, list[bytes]] = {}
        for key in message.keys + message.failed:
            self._copying.pop(key, None)
        for key in message.keys:
            self._moved[key] = link.peer
            self._telling.add(key)
            by_owner.setdefault(owner_of_key(key), []).append(key)
        for owner, keys in by_owner.items():
            self._agent.directory.link_to(owner).send(Moved(keys, link.peer))
        self._move_primaries()

    @handles(MoveNoted)
    def on_move_noted(self, _link: Link, message: MoveNoted) -> None:
        self._telling.difference_update(message.keys)

    def on_closed(self, link: Link) -> None:
        if self._batches.pop(link.peer, None):
            self._copying = {key: to for key, to in self._copying.items() if to != link.peer}
        for key in [key for key in self._telling if owner_of_key(key) == link.peer]:
            self._telling.remove(key)  # `Moved` may be lost, so it is moved again
            self._moved.pop(key, None)

    # As the node that takes them

    @handles(Adopt)
    def on_adopt(self, link: Link, message: Adopt) -> None:
        keys = [value.key for value in message.values]

        def done(failures: dict[bytes, Failure]) -> None:
            pull.release()
            link.send(Adopted([key for key in keys if key not in failures], list(failures)))

        if self._agent.cluster.draining:
            link.send(Adopted([], keys))
        else:
            pull = self._agent.store.pull(message.values, done, adopt=True)
