"""Where each owner is that has outlived its process. See `worker/succession/bequest.py`."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Container

from msgspec import Struct

from shoal.head.answers import answers
from shoal.head.journal import Journal
from shoal.head.nodes import Nodes
from shoal.model.ids import NodeId, ProcessId, node_of
from shoal.wire.host import Link
from shoal.wire.messages import hand_over as wire
from shoal.wire.messages.nodes import CheckProcesses

_REMEMBERED_EARLY_ENDS = 1000


class HeirRow(Struct):
    heir: ProcessId
    turn: int
    giver: ProcessId = b""  # while that may still offer the estate to another
    is_returned: bool = False  # the heir was lost meanwhile, and `heir` is the giver


class Heirs:
    def __init__(
        self,
        journal: Journal,
        nodes: Nodes,
        has_ended: Callable[[ProcessId], bool],
        on_owner_gone: Callable[[ProcessId], object],
    ) -> None:
        self.rows: dict[ProcessId, HeirRow] = journal.load("heir", HeirRow)
        # Its heir has let it go, and lives on.
        self.on_let_go: Callable[[ProcessId], object] = lambda _: None
        self._journal = journal
        self._nodes = nodes
        self._has_ended = has_ended
        self._on_owner_gone = on_owner_gone
        self._estates: dict[ProcessId, dict[ProcessId, None]] = {}  # of each heir
        # An heir whose giver has died may say so before the giver's `Bequeath` comes.
        self._ended_early: OrderedDict[ProcessId, int] = OrderedDict()
        for owner, row in self.rows.items():
            self._estates.setdefault(row.heir, {})[owner] = None

    def process_of(self, owner: ProcessId) -> ProcessId:
        return row.heir if (row := self.rows.get(owner)) else owner

    def owners_in(self, process_id: ProcessId) -> list[ProcessId]:
        own = [] if process_id in self.rows else [process_id]
        return [*own, *self._estates.get(process_id, ())]

    @answers(wire.ChooseHeirNode)
    def on_choose_node(self, _link: Link, request: wire.ChooseHeirNode) -> NodeId | None:
        """The asker's own, or else the newest worker node, which a rollout will take last."""
        staying = [
            node.info
            for node_id, node in self._nodes.view.nodes.items()
            if not node.load.draining and node_id not in request.avoid
        ]
        best = max(
            staying,
            key=lambda node: (node.id == request.near, not node.is_head, node.started_at),
            default=None,
        )
        return None if best is None else best.id

    @answers(wire.Bequeath)
    def on_bequeath(self, link: Link, request: wire.Bequeath) -> bool:
        if self._has_ended(request.heir) or self._has_ended(link.peer):
            return False
        if self._ended_early.get(request.owner) == request.turn:
            return False
        if (row := self.rows.get(request.owner)) is None or row.turn < request.turn:
            self._record(request.owner, row := HeirRow(request.heir, request.turn, link.peer))
        return not row.is_returned

    def _record(self, owner: ProcessId, row: HeirRow) -> None:
        self._forget(owner)
        self.rows[owner] = row
        self._estates.setdefault(row.heir, {})[owner] = None
        self._journal.put("heir", owner, row)
        # Word of its end may have gone to a head that has since died.
        self._nodes.send(node_of(row.heir), CheckProcesses([row.heir]))

    @answers(wire.HandedOver)
    def on_handed_over(self, _link: Link, request: wire.HandedOver) -> None:
        if (row := self.rows.get(request.owner)) is None or row.turn != request.turn:
            return
        if row.is_returned:
            self._end(request.owner)
            self.on_let_go(request.owner)
        elif row.giver:
            row.giver = b""
            self._journal.put("heir", request.owner, row)

    @answers(wire.FindHeir)
    def on_find(self, _link: Link, request: wire.FindHeir) -> ProcessId | None:
        return row.heir if (row := self.rows.get(request.owner)) else None

    @answers(wire.EstateEnded)
    def on_estate_ended(self, _link: Link, request: wire.EstateEnded) -> None:
        if (row := self.rows.get(request.owner)) is None or row.turn < request.turn:
            self._ended_early[request.owner] = request.turn
            if len(self._ended_early) > _REMEMBERED_EARLY_ENDS:
                self._ended_early.popitem(last=False)
        elif row.turn == request.turn and not (row.is_returned or self._give_back(request.owner)):
            self._end(request.owner)
            self.on_let_go(request.owner)

    def on_process_gone(self, process_id: ProcessId) -> None:
        for owner in list(self._estates.get(process_id, ())):
            if not self._give_back(owner):
                self._end(owner)

    def _give_back(self, owner: ProcessId) -> bool:
        """Its heir has lost it. If its giver may find another, its actors and its job go on."""
        giver, turn = self.rows[owner].giver, self.rows[owner].turn
        if not giver or self._has_ended(giver) or node_of(giver) not in self._nodes.alive:
            return False
        self._record(owner, HeirRow(giver, turn, is_returned=True))
        return True

    def on_node_died(self, node_id: NodeId) -> None:
        for heir in [heir for heir in self._estates if node_of(heir) == node_id]:
            self.on_process_gone(heir)

    def reconcile(self, node_id: NodeId, processes: Container[ProcessId]) -> None:
        if unlisted := [p for p in self._estates if node_of(p) == node_id and p not in processes]:
            self._nodes.send(node_id, CheckProcesses(unlisted))

    def _end(self, owner: ProcessId) -> None:
        self._forget(owner)
        self._journal.put("heir", owner, None)
        self._on_owner_gone(owner)

    def _forget(self, owner: ProcessId) -> None:
        if (row := self.rows.pop(owner, None)) is not None:
            del self._estates[row.heir][owner]
            if not self._estates[row.heir]:
                del self._estates[row.heir]
