"""Finding a node for each actor that has none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from shoal.head.actors import Actors
from shoal.head.groups import Groups
from shoal.head.nodes import PATIENCE_S, RETRY_PAUSE_S, HeadNodes, Nodes
from shoal.head.off_head import OffHead
from shoal.head.value_files import DamagedError
from shoal.model.ids import NodeId
from shoal.model.resources import Demand, matching_bundles
from shoal.model.specs import JobSpec
from shoal.scheduling.labels import matches
from shoal.scheduling.policy import Verdict, choose_node
from shoal.wire.host import Host, Link
from shoal.wire.messages import nodes as wire
from shoal.wire.messages.head import REMOVED, ActorRow
from shoal.wire.messages.leases import Cause
from shoal.wire.routing import handles

_HASTY_ASKS = 4


class ActorPlacement:
    def __init__(
        self,
        host: Host,
        nodes: Nodes,
        actors: Actors,
        groups: Groups,
        off_head: OffHead,
        outlives_head: Callable[[JobSpec], bool],
    ) -> None:
        self._host = host
        self._nodes = nodes
        self._actors = actors
        self._groups = groups
        self._off_head = off_head
        self._outlives_head = outlives_head
        self._queue = actors.queue
        self._due = False

    def place_soon(self) -> None:
        if self._queue.pending and not self._due:
            self._due = True
            self._host.call_soon(self._place)

    def _place(self) -> None:
        self._due = False
        for demand, rows in list(self._queue.pending.items()):
            place = self._place_freely if demand.group_id is None else self._place_in_group
            while rows and place(next(iter(rows.values()))):
                pass

    def _place_freely(self, row: ActorRow) -> bool:
        """False if it has to wait, and so have all with the same demand."""
        demand, view = self._off_head.narrowed(row.spec.demand), self._nodes.view
        lasts = row.spec.detached or self._outlives_head(self._actors.recipes[row.spec.id].job)
        avoid = HeadNodes(self._nodes) if lasts else ()
        patient = row.spec.id not in self._queue.refusals
        choice = choose_node(view, demand, None, committed=True, avoid=avoid, patient=patient)
        away = demand.node_id in self._nodes.alive and demand.node_id not in view.nodes
        if choice.verdict is Verdict.UNSCHEDULABLE and not away:
            self._actors.end(row, Cause.UNSCHEDULABLE, choice.reason)
        elif choice.node_id is None and self._has_lost_its_node(demand):
            self._actors.end(row, Cause.UNSCHEDULABLE, f"its node {demand.only_node} has gone.")
        elif choice.node_id is None:
            return False
        else:
            view.debit(choice.node_id, demand, committed=True)
            self._ask(row, choice.node_id, 0.0 if choice.verdict is Verdict.FREE else PATIENCE_S)
        return True

    def _has_lost_its_node(self, demand: Demand) -> bool:
        """A node's id never comes back, and a detached actor that waited would keep its name."""
        tie = demand.only_node
        return tie is not None and any(tie == each.hex() for each in self._nodes.dead)

    def _place_in_group(self, row: ActorRow) -> bool:
        demand = row.spec.demand
        group = self._groups.rows.get(demand.group_id or b"")
        if group is None or group.state == REMOVED:
            self._actors.end(row, Cause.GROUP_REMOVED, "its placement group was removed.")
            return True
        bundles = group.spec.bundles
        matching = matching_bundles(demand, bundles)
        if not matching:
            self._actors.end(row, Cause.UNSCHEDULABLE, "it fits no bundle of its placement group.")
            return True
        for selector in demand.selectors:
            reachable = [
                index
                for index in matching
                if (node := self._nodes.view.nodes.get(group.placed.get(index, b"")))
                and matches(selector, node.info.labels)
            ]
            if indices := self._with_room(demand, bundles, reachable):
                break
        else:
            return False
        # A bundle with a GPU is kept for the work that needs one, while plainer ones are free.
        indices.sort(key=lambda index: len(bundles[index].amounts))
        # Which of them tasks are using only their nodes know, so ask for each in turn.
        refusals = self._queue.refusals.get(row.spec.id, 0)
        row.bundle_index = indices[refusals % len(indices)]
        patient = refusals + 1 >= min(len(indices), _HASTY_ASKS)
        self._ask(row, group.placed[row.bundle_index], PATIENCE_S / 4 if patient else 0.0)
        return True

    def _with_room(self, demand: Demand, bundles: list[Demand], indices: list[int]) -> list[int]:
        """Those that other actors have not filled."""
        used: Counter[tuple[int, str]] = Counter()
        for other in self._actors.living():
            if other.spec.demand.group_id == demand.group_id and other.node_id is not None:
                for name, amount in other.spec.demand.amounts:
                    used[other.bundle_index, name] += amount
        return [
            index
            for index in indices
            if all(
                used[index, name] + amount <= dict(bundles[index].amounts)[name]
                for name, amount in demand.amounts
            )
        ]

    def _ask(self, row: ActorRow, node_id: NodeId, patience_s: float) -> None:
        spec, recipe = row.spec, self._actors.recipes[row.spec.id]
        self._queue.unqueue(row)
        try:
            code, constructor = self._actors.code_and_constructor(row)
            state = self._actors.states.of(row)
        except DamagedError as error:
            self._actors.end(row, Cause.UNSCHEDULABLE, f"the head's journal is damaged: {error}.")
            return
        except OSError:  # such as too many open files
            self._host.call_later(PATIENCE_S, partial(self._try_again, row))
            return
        row.node_id = node_id
        row.incarnation += 1
        self._actors.save(row)
        self._queue.asked.setdefault(node_id, {})[spec.id] = row
        if spec.demand.group_id is not None:
            spec = replace(spec, demand=replace(spec.demand, bundle_index=row.bundle_index))
        order = wire.StartActor(
            spec, recipe.job, code, constructor, row.incarnation, row.was_alive, patience_s, state
        )
        self._nodes.send(node_id, order)

    @handles(wire.ActorBooked)
    def on_booked(self, link: Link, message: wire.ActorBooked) -> None:
        row = self._actors.current(link, message.id, message.incarnation)
        if row is None or self._queue.asked.get(link.peer, {}).pop(message.id, None) is None:
            return
        if message.booked:
            self._queue.refusals.pop(message.id, None)
        else:
            self._queue.take_off_its_node(row)
            self._queue.refusals[message.id] = self._queue.refusals.get(message.id, 0) + 1
            self._host.call_later(RETRY_PAUSE_S, partial(self._try_again, row))

    def _try_again(self, row: ActorRow) -> None:
        if row.node_id is None:  # else it has been dormant and woken meanwhile
            self._queue.add(row)

    def on_load(self, node_id: NodeId) -> None:
        """The report has wiped out the debits, of which these still hold."""
        for row in self._queue.asked.get(node_id, {}).values():
            if row.spec.demand.group_id is None:
                self._nodes.view.debit(node_id, row.spec.demand, committed=True)
        self.place_soon()
