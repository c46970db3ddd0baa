"""Placement groups: all of a group's bundles are reserved, or none.

In one *round* each chosen node is asked for its share. If any refuses, the others give theirs
back and the group waits again. No group holds on to a part, so no two can block each other.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from shoal.head.answers import Refusal, answers
from shoal.head.journal import Journal
from shoal.head.nodes import PATIENCE_S, RETRY_PAUSE_S, HeadNodes, Nodes
from shoal.head.watchers import Watchers
from shoal.model.ids import NodeId, ObjectId
from shoal.model.resources import Demand
from shoal.scheduling.bundles import place_bundles
from shoal.wire.host import Host, Link
from shoal.wire.messages import head as api
from shoal.wire.messages import nodes as wire
from shoal.wire.messages.head import CREATED, REMOVED, RESCHEDULING, GroupRow
from shoal.wire.routing import handles

_REMEMBERED_REMOVED = 1000


def unplaced(row: GroupRow) -> dict[int, Demand]:
    return {index: each for index, each in enumerate(row.spec.bundles) if index not in row.placed}


class _Round:
    def __init__(self, row: GroupRow, placement: dict[int, NodeId]) -> None:
        self.placement = placement
        self.shares: dict[NodeId, dict[int, Demand]] = {}
        for index, node_id in placement.items():
            self.shares.setdefault(node_id, {})[index] = row.spec.bundles[index]
        self.unanswered = set(self.shares)


class Groups:
    def __init__(self, host: Host, journal: Journal, nodes: Nodes) -> None:
        self.rows: dict[ObjectId, GroupRow] = journal.load("group", GroupRow)
        self.living = {key: row for key, row in self.rows.items() if row.state != REMOVED}
        self.pending = {key: row for key, row in self.living.items() if row.state != CREATED}
        self.watchers = Watchers()
        self.on_change: Callable[[GroupRow], object] = lambda _: None
        self.is_orphan: Callable[[GroupRow], bool] = lambda _: False
        self.outlives_head: Callable[[GroupRow], bool] = lambda _: False
        self._host = host
        self._journal = journal
        self._nodes = nodes
        self._removed = deque(key for key in self.rows if key not in self.living)
        self._names = {_name(row): row for row in self.living.values() if row.spec.name}
        self._rounds: dict[ObjectId, _Round] = {}
        self._due = False

    def _announce(self, row: GroupRow) -> None:
        self._journal.put("group", row.spec.id, row)
        self.watchers.tell(row.spec.id, _update(row), last=row.state == REMOVED)
        self.on_change(row)

    # Requests

    @answers(api.CreateGroup)
    def on_create(self, link: Link, request: api.CreateGroup) -> None:
        spec = request.spec
        if spec.id not in self.rows:
            row = GroupRow(spec, created_at=self._host.wall_time())
            if spec.name and self._names.setdefault(_name(row), row) is not row:
                raise Refusal(f"There is a placement group named {spec.name!r} already.")
            self.rows[spec.id] = self.living[spec.id] = self.pending[spec.id] = row
            self._journal.put("group", spec.id, row)
            if self.is_orphan(row):
                self.remove(row)
            elif len(self.pending) - len(self._rounds) > 1 or not self._start_round(row):
                self.place_soon()
        self.on_watch(link, api.WatchGroup(spec.id))

    @answers(api.RemoveGroup)
    def on_remove(self, _link: Link, request: api.RemoveGroup) -> None:
        if (row := self.living.get(request.id)) is not None:
            self.remove(row)

    @answers(api.FindGroup)
    def on_find(self, _link: Link, request: api.FindGroup) -> GroupRow | None:
        if request.id is not None:
            return self.rows.get(request.id)
        return self._names.get((request.namespace, request.name))

    @answers(api.ListGroups)
    def on_list(self, _link: Link, _request: api.ListGroups) -> list[GroupRow]:
        return list(self.rows.values())

    @handles(api.WatchGroup)
    def on_watch(self, link: Link, message: api.WatchGroup) -> None:
        if (row := self.living.get(message.id)) is None:
            link.send(api.GroupUpdate(message.id, REMOVED, {}, []))
        else:
            link.send(_update(row))
            self.watchers.add(message.id, link)

    def remove(self, row: GroupRow) -> None:
        group_id = row.spec.id
        self._abort_round(group_id)
        for node_id in dict.fromkeys([*row.placed.values(), *row.left_behind]):
            self._nodes.send(node_id, wire.ReleaseBundles(group_id))
        row.state, row.placed = REMOVED, {}
        del self.living[group_id]
        self.pending.pop(group_id, None)
        self._names.pop(_name(row), None)
        self._announce(row)
        self._removed.append(group_id)
        if len(self._removed) > _REMEMBERED_REMOVED:
            del self.rows[oldest := self._removed.popleft()]
            self._journal.put("group", oldest, None)

    # Placing

    def place_soon(self) -> None:
        if not self._due and len(self.pending) > len(self._rounds):
            self._due = True
            self._host.call_soon(self._place)

    def _place(self) -> None:
        self._due = False
        hopeless = set()
        for group_id, row in list(self.pending.items()):
            shape = row.spec.strategy, tuple(row.spec.bundles), tuple(row.placed.items())
            if group_id not in self._rounds and shape not in hopeless:
                if not self._start_round(row):
                    hopeless.add(shape)

    def _start_round(self, row: GroupRow) -> bool:
        view, avoid = self._nodes.view, HeadNodes(self._nodes) if self.outlives_head(row) else ()
        placement = place_bundles(view, unplaced(row), row.spec.strategy, row.placed, avoid)
        if not placement:
            return False
        row.rounds += 1
        attempt = self._rounds[row.spec.id] = _Round(row, placement)
        for node_id, share in attempt.shares.items():
            view.debit_bundles(node_id, share.values())
            order = wire.ReserveBundles(row.spec.id, row.rounds, share, PATIENCE_S)
            self._nodes.send(node_id, order)
        return True

    @handles(wire.BundlesReserved)
    def on_reserved(self, link: Link, message: wire.BundlesReserved) -> None:
        group_id = message.group_id
        attempt, row = self._rounds.get(group_id), self.rows.get(group_id)
        if attempt is None or row is None or row.rounds != message.round:
            return
        if not message.reserved:
            self._abort_round(group_id)
            return
        attempt.unanswered.discard(link.peer)
        if not attempt.unanswered:
            del self._rounds[group_id], self.pending[group_id]
            row.placed = {**row.placed, **attempt.placement}
            row.state, row.placed_at = CREATED, self._host.wall_time()
            self._announce(row)

    def _abort_round(self, group_id: ObjectId) -> None:
        if (attempt := self._rounds.pop(group_id, None)) is not None:
            for node_id, share in attempt.shares.items():
                self._nodes.send(node_id, wire.ReleaseBundles(group_id, list(share)))
            self._host.call_later(RETRY_PAUSE_S, self.place_soon)

    # From the rest of the head

    def on_load(self, node_id: NodeId, room_changed: bool) -> None:
        for attempt in self._rounds.values():
            if node_id in attempt.unanswered:  # the report has wiped out this debit
                self._nodes.view.debit_bundles(node_id, attempt.shares[node_id].values())
        if room_changed:
            self.place_soon()

    def abort_rounds_on(self, node_id: NodeId) -> None:
        for group_id in [key for key, each in self._rounds.items() if node_id in each.shares]:
            self._abort_round(group_id)

    def on_node_leaving(self, node_id: NodeId, dead: bool) -> None:
        """On a draining node the old bundles stay, for the work that is finishing in them."""
        self.abort_rounds_on(node_id)
        for row in self.living.values():
            if lost := [index for index, each in row.placed.items() if each == node_id]:
                row.left_behind = [*row.left_behind[-16:], node_id] if not dead else row.left_behind
                self._lose(row, lost)

    def _lose(self, row: GroupRow, indices: list[int]) -> None:
        self._abort_round(row.spec.id)
        row.placed = {index: each for index, each in row.placed.items() if index not in indices}
        row.state = RESCHEDULING
        self.pending[row.spec.id] = row
        self._announce(row)
        self.place_soon()

    def reconcile(self, node: wire.RegisterNode) -> None:
        node_id = node.info.id
        for group_id, indices in node.bundles.items():
            if (row := self.living.get(group_id)) is None:
                self._nodes.send(node_id, wire.ReleaseBundles(group_id))
            elif stray := [index for index in indices if row.placed.get(index) != node_id]:
                self._nodes.send(node_id, wire.ReleaseBundles(group_id, stray))
        for group_id, row in self.living.items():
            held = node.bundles.get(group_id, [])
            if lost := [i for i, each in row.placed.items() if each == node_id and i not in held]:
                self._lose(row, lost)
        self.place_soon()


def _name(row: GroupRow) -> tuple[str, str]:
    return row.spec.namespace, row.spec.name


def _update(row: GroupRow) -> api.GroupUpdate:
    return api.GroupUpdate(row.spec.id, row.state, row.placed, row.spec.bundles)
