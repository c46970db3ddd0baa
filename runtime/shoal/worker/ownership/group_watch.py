"""What this process knows of the placement groups that it uses."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from shoal.model.errors import TaskPlacementGroupRemoved, as_value
from shoal.model.ids import NodeId, ObjectId, ProcessId
from shoal.model.resources import Demand, matching_bundles
from shoal.model.specs import GroupSpec
from shoal.wire.head_client import HeadClient, OnAnswer
from shoal.wire.host import Host, Link
from shoal.wire.messages.head import (
    CREATED,
    PENDING,
    REMOVED,
    CreateGroup,
    GroupUpdate,
    RefusedByBundles,
    RemoveGroup,
    WatchGroup,
)
from shoal.wire.routing import handles
from shoal.worker.ownership.records import Entry
from shoal.worker.ownership.references import References


class Group:
    __slots__ = ("state", "placed", "bundles", "registered", "watchers")

    def __init__(self, bundles: list[Demand]) -> None:
        self.state = PENDING
        self.placed: dict[int, NodeId] = {}
        self.bundles = bundles
        self.registered = False  # the head knows of it
        self.watchers: list[Callable[[], object]] = []  # each is called once, at the next change

    def nodes_for(self, demand: Demand) -> list[NodeId]:
        """The nodes that hold a bundle in which this demand could run."""
        indices = matching_bundles(demand, self.bundles)
        return list(dict.fromkeys(self.placed[index] for index in indices if index in self.placed))


class GroupWatch:
    def __init__(self, host: Host, head: HeadClient, references: References) -> None:
        self._host = host
        self._head = head
        self._references = references
        self._groups: dict[ObjectId, Group] = {}
        head.on_connect.append(self._watch_all)

    def create(self, spec: GroupSpec, on_answer: OnAnswer | None = None) -> Group:
        group = Group(spec.bundles)
        self._head.request(CreateGroup(spec), on_answer)
        self._groups[spec.id] = group
        return group

    def get(self, group_id: ObjectId) -> Group:
        if (group := self._groups.get(group_id)) is None:
            group = self._groups[group_id] = Group([])
            group.registered = True  # its id could not have travelled otherwise
            self._head.send(WatchGroup(group_id))
        return group

    def remove(self, group_id: ObjectId) -> None:
        self._head.request(RemoveGroup(group_id))
        self._apply(GroupUpdate(group_id, REMOVED, {}, []))

    def report_refused(self, job_id: ProcessId, name: str, demand: Demand) -> None:
        self._head.send(RefusedByBundles(job_id, name, demand))

    def resolve_when_placed(self, group_id: ObjectId, entry: Entry, data: bytes) -> None:
        self._check_placed(group_id, self.get(group_id), entry, data)

    def _check_placed(self, group_id: ObjectId, group: Group, entry: Entry, data: bytes) -> None:
        if group.state == CREATED:
            self._references.resolve(entry, data)
        elif group.state == REMOVED:
            error = TaskPlacementGroupRemoved(f"Placement group {group_id.hex()} was removed.")
            self._references.resolve(entry, as_value(error))
        elif entry.count:
            group.watchers.append(partial(self._check_placed, group_id, group, entry, data))

    def _watch_all(self) -> None:
        for group_id, group in self._groups.items():
            if group.registered:
                self._head.send(WatchGroup(group_id))

    @handles(GroupUpdate)
    def on_update(self, _link: Link, update: GroupUpdate) -> None:
        self._apply(update)

    def _apply(self, update: GroupUpdate) -> None:
        if (group := self._groups.get(update.id)) is None:
            return
        group.state, group.placed, group.registered = update.state, update.placed, True
        group.bundles = update.bundles or group.bundles
        if update.state == REMOVED:
            del self._groups[update.id]
        watchers, group.watchers = group.watchers, []
        for watcher in watchers:
            self._host.call_soon(watcher)
