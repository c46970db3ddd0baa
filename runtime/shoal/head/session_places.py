"""Which node a client's session belongs on, and asking those that are misplaced to move."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable

from shoal.head.answers import answers
from shoal.head.nodes import Nodes
from shoal.model.ids import NodeId, node_of
from shoal.model.resources import OBJECT_STORE_MEMORY
from shoal.wire.host import Host, Link
from shoal.wire.messages.head import NodeRow
from shoal.wire.messages.sessions import ChooseSessionNode, MoveSession, SessionRow
from shoal.wire.ticker import Ticker

SESSIONS_LABEL = "shoal.dev/client-sessions"  # "false" keeps them off a worker

_REVIEW_S = 1.0
# A session leaves a head that is staying only for a worker that has lasted this long.
_PROBATION_S = 5.0


class SessionPlaces:
    def __init__(
        self,
        host: Host,
        nodes: Nodes,
        running: Collection[SessionRow],
        starting: Callable[[], Iterable[NodeId]],
    ) -> None:
        self._host = host
        self._nodes = nodes
        self._running = running
        self._starting = starting
        self._on_probation: set[NodeId] = set()
        self._ticker = Ticker(host, _REVIEW_S, self.review)

    def choose(self, avoid: Collection[NodeId], must: bool = False) -> NodeId | None:
        """A worker: a busy one is the last to be scaled down, and a new one the last to be rolled.

        If it `must`, even a head that is draining will do.
        """
        counts = Counter([*(row.node_id for row in self._running), *self._starting()])

        def cost(row: NodeRow) -> tuple[bool, int, bool, float]:
            is_idle = row.activity.idle_since is not None
            return row.info.is_head, counts[row.info.id], is_idle, -row.info.started_at

        rows = [
            row
            for row in self._linked()
            if row.info.id not in avoid and (_takes_sessions(row) or (must and row.info.is_head))
        ]
        return min(rows, key=cost).info.id if rows else None

    def _linked(self) -> list[NodeRow]:
        return [node.row for node in self._nodes.alive.values() if node.link is not None]

    @answers(ChooseSessionNode)
    def on_choose(self, link: Link, request: ChooseSessionNode) -> NodeId | None:
        node_id = self.choose(request.avoid)
        return node_id if request.may_be_own or node_id != node_of(link.peer) else None

    def on_node_registered(self, node_id: NodeId) -> None:
        self._on_probation.add(node_id)
        self._host.call_later(_PROBATION_S, lambda: self._on_probation.discard(node_id))
        self.review()

    def review(self) -> None:
        """Call when a session may have become misplaced, or may have got somewhere to go."""
        if not self._running:
            return
        linked = {row.info.id: row for row in self._linked()}
        takers = [row.info for row in linked.values() if _takes_sessions(row)]
        workers = {node.id for node in takers if not node.is_head}
        has_proven = bool(workers - self._on_probation)
        for row in self._running:
            if (node := linked.get(row.node_id)) is None:
                continue
            must_go = node.load.draining and takers
            if must_go or (node.info.is_head and workers):
                self._ticker.arm()
                if must_go or has_proven:
                    self._nodes.send(row.node_id, MoveSession(row.id))


def _takes_sessions(node: NodeRow) -> bool:
    info = node.info
    if node.load.draining or node.drain_reason:
        return False
    has_store = info.total.amounts.get(OBJECT_STORE_MEMORY)
    return info.is_head or bool(has_store and info.labels.get(SESSIONS_LABEL) != "false")
