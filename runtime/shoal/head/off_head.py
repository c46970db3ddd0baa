"""Keeping work that `shuns_head` off the head's node, which it is meant to outlive.

It waits for a worker node as long as one is to be had:

    a worker has room for it, now or once tasks have ended
    a worker that suits it has yet to find this head, which has just started
    whoever makes the nodes has said that one will come

Otherwise any node will do. What was said of coming nodes is in the journal, so that a new head does
not take the work in its first second, and lapses, so that none waits for an operator that is down.
"""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from shoal.head.answers import answers
from shoal.head.journal import Journal
from shoal.head.nodes import Nodes
from shoal.model.resources import NODE_ID_LABEL, Demand
from shoal.scheduling.capacity import covers
from shoal.scheduling.labels import matches
from shoal.scheduling.node_view import NO_ROOM, NodeView
from shoal.wire.host import Host, Link
from shoal.wire.messages.head import ExpectWorkers, WorkerKind

EXPECTATION_S = 60.0
_RECORD = "expected workers"


class OffHead:
    def __init__(
        self, host: Host, journal: Journal, nodes: Nodes, on_change: Callable[[], object]
    ) -> None:
        self._host = host
        self._journal = journal
        self._nodes = nodes
        self._on_change = on_change
        self._expected: list[WorkerKind] = journal.load(_RECORD, list[WorkerKind]).get(b"", [])
        self._lapse = host.call_later(EXPECTATION_S, self._on_lapse)

    @answers(ExpectWorkers)
    def on_expect(self, _link: Link, request: ExpectWorkers) -> None:
        self._lapse.cancel()
        self._lapse = self._host.call_later(EXPECTATION_S, self._on_lapse)
        self._expect(request.kinds)

    def _on_lapse(self) -> None:
        self._expect([])

    def _expect(self, kinds: list[WorkerKind]) -> None:
        if kinds != self._expected:
            self._expected = kinds
            self._journal.put(_RECORD, b"", kinds or None)
            self._on_change()

    def narrowed(self, demand: Demand) -> Demand:
        """With a selector that leaves out the head's node, while a worker is worth the wait."""
        if not demand.shuns_head or NODE_ID_LABEL in dict(demand.selector):
            return demand
        heads = [key.hex() for key, node in self._nodes.alive.items() if node.row.info.is_head]
        if not heads or not self._has_worker_for(demand):
            return demand
        elsewhere = NODE_ID_LABEL, f"!in({','.join(heads)})"
        return replace(demand, selector=tuple(sorted([*demand.selector, elsewhere])))

    def _has_worker_for(self, demand: Demand) -> bool:
        all_are_full = False
        for node_id, node in self._nodes.alive.items():
            linked = self._nodes.view.nodes.get(node_id)
            worker = linked or NodeView(node.row.info, node.row.load)
            if not worker.info.is_head and worker.can_ever_fit(demand):
                if linked is None or linked.room_for(demand) != NO_ROOM:
                    return True
                all_are_full = True
        # A group that is said to be complete may have lost a node since, which will be replaced.
        return any(
            covers(kind.total, demand.amounts) and matches(demand.selector, kind.labels)
            for kind in self._expected
            if kind.more or not all_are_full
        )
