"""Saying why work waits."""

from __future__ import annotations

from collections import Counter

from shoal.head.actors import Actors
from shoal.head.answers import answers
from shoal.head.groups import Groups, unplaced
from shoal.head.nodes import Nodes
from shoal.head.off_head import OffHead
from shoal.model.ids import NodeId
from shoal.model.resources import Amounts, Demand, matching_bundles, to_floats
from shoal.scheduling.bundles import can_ever_place
from shoal.scheduling.labels import matches_any
from shoal.scheduling.shortage import (
    describe_group_shortage,
    describe_shortage,
    short_resources,
    why_bundles_do_not_suit,
)
from shoal.wire.host import Link
from shoal.wire.messages.head import (
    ALIVE,
    CREATED,
    DEAD,
    DEPENDENCIES_UNREADY,
    REMOVED,
    ActorRow,
    ExplainWait,
    GroupRow,
)

_NODES_SHOWN = 4
_HOLDERS_SHOWN = 5


class Explanations:
    def __init__(self, nodes: Nodes, actors: Actors, groups: Groups, off_head: OffHead) -> None:
        self._nodes = nodes
        self._actors = actors
        self._groups = groups
        self._off_head = off_head
        self._view = nodes.view

    @answers(ExplainWait)
    def on_explain(self, _link: Link, request: ExplainWait) -> str | None:
        if request.demand is not None:
            return f"It {self._shortage(request.demand)}"
        if (actor := self._actors.rows.get(request.id or b"")) is not None:
            return self.of_actor(actor)
        if (group := self._groups.rows.get(request.id or b"")) is not None:
            return self.of_group(group)
        return None

    def of_actor(self, row: ActorRow) -> str:
        name = f"Actor {row.spec.class_name}"
        if row.state == DEAD:
            return f"{name} is dead: {row.detail}"
        if row.state == DEPENDENCIES_UNREADY:
            return f"{name} waits for an argument of its constructor to be computed."
        if row.state == ALIVE:
            return f"{name} is running on node {self._node_name(row.node_id)}."
        if row.stopping:
            return f"{name} is about to restart: {row.detail}"
        if row.node_id is None or row.spec.id in self._actors.queue.asked.get(row.node_id, ()):
            if (demand := self._off_head.narrowed(row.spec.demand)) != row.spec.demand:
                why = "waits for room on a worker node, where it will outlive the head's node."
                return f"{name} {why}{self._holders([demand])}"
            return f"{name} {self._shortage(demand)}"
        return (
            f"{name} is starting on node {self._node_name(row.node_id)}: its constructor runs, or "
            "its worker is still being set up."
        )

    def of_group(self, row: GroupRow) -> str:
        name = f"Placement group {row.spec.name or row.spec.id.hex()}"
        if row.state in (CREATED, REMOVED):
            return f"{name} {'is placed' if row.state == CREATED else 'was removed'}."
        bundles = unplaced(row)
        why = describe_group_shortage(self._view, bundles, row.spec.strategy, row.placed)
        return f"{name} {why}{self._holders(list(dict.fromkeys(bundles.values())))}"

    def of_task(self, name: str, demand: Demand) -> str:
        return f"Task {name} {self._shortage(demand)}"

    def _shortage(self, demand: Demand) -> str:
        if demand.group_id is None:
            return describe_shortage(self._view, demand) + self._holders(demand.alternatives())
        needs = f"needs {to_floats(demand.amounts)} in a placement group"
        group = self._groups.rows.get(demand.group_id)
        if group is None or group.state == REMOVED:
            return f"{needs} that was removed."
        if group.state != CREATED:
            return f"{needs}. {self.of_group(group)}"
        if fault := self.label_fault(demand):
            return fault
        indices = [
            index
            for index in matching_bundles(demand, group.spec.bundles)
            if matches_any(demand.selectors, self._nodes.alive[group.placed[index]].row.info.labels)
        ]
        names = [name for name, _ in demand.amounts]
        nodes = list(dict.fromkeys(group.placed[index] for index in indices))[:_NODES_SHOWN]
        if held := "".join(self._holders_on(each, names, demand.group_id) for each in nodes):
            return f"{needs}, and the bundles that could hold it {indices} are in use.{held}"
        if not any(node_id in self._view.nodes for node_id in nodes):
            return f"{needs}, and the nodes of its bundles are not connected to the head."
        return f"{needs}, and the bundles that could hold it {indices} have room."

    def label_fault(self, demand: Demand) -> str:
        """Why work in a group that is placed can run in none of its bundles, if that is so."""
        group = self._groups.rows.get(demand.group_id or b"")
        if not demand.selector or group is None or group.state != CREATED:
            return ""
        indices = matching_bundles(demand, group.spec.bundles)
        homes = list(dict.fromkeys(group.placed[index] for index in indices))
        return why_bundles_do_not_suit(self._view, demand, homes) if homes else ""

    def infeasibility(self, demand: Demand) -> str:
        if demand.group_id is not None:
            return self.label_fault(demand)
        for each in demand.alternatives():
            if any(self._view.can_ever_fit(node_id, each) for node_id in self._view.nodes):
                return ""
        return describe_shortage(self._view, demand)

    def can_ever_place(self, group: GroupRow) -> bool:
        return can_ever_place(self._view, unplaced(group), group.spec.strategy, group.placed)

    def _holders(self, demands: list[Demand]) -> str:
        texts: list[str] = []
        for node_id in self._view.nodes:
            fitting = [each for each in demands if self._view.can_ever_fit(node_id, each)]
            short = [
                name for each in fitting for name in short_resources(self._view, node_id, each)
            ]
            if text := self._holders_on(node_id, short or _names(fitting), None):
                texts.append(text)
                if len(texts) == _NODES_SHOWN:
                    break
        return "".join(texts)

    def _holders_on(self, node_id: NodeId, names: list[str], group_id: bytes | None) -> str:
        counts: Counter[tuple[str, Amounts]] = Counter()

        def count(who: str, demand: Demand, times: int = 1) -> None:
            held = tuple(each for each in demand.amounts if each[0] in names)
            if held and demand.group_id == group_id:
                counts[who, held] += times

        for task in self._nodes.alive[node_id].row.activity.running:
            count(f"task {task.name}", task.demand, task.count)
        asked = self._actors.queue.asked.get(node_id, ())
        for actor in self._actors.living():
            if actor.node_id == node_id and actor.spec.id not in asked:
                count(f"actor {actor.spec.name or actor.spec.class_name}", actor.spec.demand)
        for group in self._groups.living.values():
            for index, place in group.placed.items():
                if place == node_id:
                    who = f"placement group {group.spec.name or group.spec.id.hex()}"
                    count(who, group.spec.bundles[index])
        holders = [
            f"{who} ({f'{times} x ' if times > 1 else ''}{to_floats(held)})"
            for (who, held), times in counts.most_common(_HOLDERS_SHOWN)
        ]
        if len(counts) > _HOLDERS_SHOWN:
            holders.append(f"{len(counts) - _HOLDERS_SHOWN} more")
        return f"\nOn node {self._node_name(node_id)}, held by: {', '.join(holders)}." * bool(
            counts
        )

    def _node_name(self, node_id: NodeId | None) -> str:
        node = self._nodes.alive.get(node_id or b"")
        return (node and node.row.info.name) or (node_id or b"").hex()


def _names(demands: list[Demand]) -> list[str]:
    return [name for demand in demands for name, _ in demand.amounts]
