"""Wires the parts of an owner together, and hands them their events."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from shoal.model import errors, ids
from shoal.model.ids import NodeId, ObjectId, ProcessId
from shoal.model.specs import JobSpec
from shoal.model.values import Failed, Stored, Value
from shoal.wire.head_client import HeadClient
from shoal.wire.host import Host, Link
from shoal.wire.messages.hand_over import Reach, Reached
from shoal.wire.messages.processes import HeadChanged, Membership, NodeGone
from shoal.wire.messages.references import CancelOwned, FreeOwned
from shoal.wire.peers import Peers
from shoal.wire.roaming import turn_away
from shoal.wire.routing import deliver, handles, routes
from shoal.worker.ownership.actor_calls import ActorCalls
from shoal.worker.ownership.actor_creation import ActorCreation
from shoal.worker.ownership.adoption import Adoption
from shoal.worker.ownership.appraising import Appraising
from shoal.worker.ownership.copies import Copies
from shoal.worker.ownership.group_watch import GroupWatch
from shoal.worker.ownership.leasing import Leasing
from shoal.worker.ownership.lineage import Lineage
from shoal.worker.ownership.movable_host import MovableHost
from shoal.worker.ownership.overflow import Overflow, WriteToStore
from shoal.worker.ownership.records import (
    BORROWED,
    OWNED,
    Callee,
    Dependencies,
    Entry,
    Route,
    Stream,
    Task,
)
from shoal.worker.ownership.redundancy import Redundancy
from shoal.worker.ownership.references import References
from shoal.worker.ownership.remains import Remains
from shoal.worker.ownership.tasks import Tasks
from shoal.worker.ownership.unread_errors import UnreadErrors
from shoal.worker.serialization import CARRIED_BYTES

SubmitPlain = Callable[[bytes, ObjectId | None], tuple[Entry, bool]]

_FETCH_ERRORS: dict[str, type[errors.RayError]] = {
    "TIMED_OUT": errors.ObjectFetchTimedOutError,
    "NO_MEMORY": errors.ObjectStoreFullError,
    "NO_FILES": errors.RaySystemError,
    "NO_DISK": errors.OutOfDiskError,
}
_WIRING = ("routes", "on_link_closed", "on_head_replaced", "on_node_died", "hosts", "_pack_id")


def _ignore(_link: Link, _message: object) -> None:
    pass


def store_error(miss: str, detail: str) -> errors.RayError:
    return _FETCH_ERRORS.get(miss, errors.ObjectLostError)(detail)


class Owner:
    def __init__(
        self,
        own_id: ProcessId,
        host: Host,
        membership: Membership,
        job: JobSpec,
        report_unread: Callable[[str], object],
        write_to_store: WriteToStore,
    ) -> None:
        settings = membership.settings
        if not job.keeps_lineage:
            settings = replace(settings, lineage_pinning_enabled=False)
        self.id = own_id
        self.job = job
        self.node_id = ids.node_of(own_id)
        self.turn = 0  # grows with each attempt to hand it over
        # These stay with the process, when the rest moves to an heir.
        self.lookups = HeadClient(host, membership.head_address)
        self.peers = peers = Peers(host, self, self.lookups, self.node_id, self._tell_agent)
        self._report_unread, self._write_to_store = report_unread, write_to_store

        self.host = host = MovableHost(host)
        self.head = head = HeadClient(host, membership.head_address)
        self.references = references = References(own_id, host, peers, self)
        self.copies = Copies(own_id, host, peers, self._is_awaited, self._on_lost)
        self.lineage = Lineage(host, settings, references, self)
        self.unread = unread = UnreadErrors(own_id, host, peers, job, report_unread)
        self.overflow = overflow = Overflow(own_id, references, self.copies, write_to_store)
        self.tasks = tasks = Tasks(
            host, settings, references, self.copies, self.lineage, overflow, unread
        )
        self.groups = GroupWatch(host, head, references)
        self.leasing = Leasing(
            host, settings, job, self.node_id, peers, tasks, self.groups, self.on_miss
        )
        self.actors = ActorCalls(host, peers, head, references, tasks, unread)
        self.creation = ActorCreation(
            settings, job, head, references, self.lineage, self.actors, overflow, unread
        )
        self.adoption = Adoption(own_id, host, peers, references, self.copies)
        self.appraising = Appraising(self.copies, self.lineage, tasks.pending)
        self.redundancy = Redundancy(
            host, settings, peers, references, self.copies, self.lineage, self._agent
        )
        self.remains = Remains(
            own_id, head, references, tasks, self.lineage, self.leasing, self.actors, self.creation
        )
        head.routes.update(routes(self.groups, self.actors))
        self._last_number = 0
        self._wire()

    def _wire(self) -> None:
        """What is not part of an estate. Whoever hosts the owner adds to these."""
        self.routes = routes(self, self.peers, *self._parts())
        self.on_link_closed: list[Callable[[Link, str], object]] = []
        self.on_head_replaced: list[Callable[[], object]] = []
        self.on_node_died: list[Callable[[NodeGone], object]] = []
        # Who takes a link that has sent `Reach`: for this owner, and for each guest of its process.
        self.hosts: dict[ProcessId, Callable[[Link, list[Any]], object]] = {self.id: self.greet}
        self._pack_id = ids.object_id_format(self.id).pack
        self._is_frozen = False

    def _parts(self) -> list[object]:
        calls = [self.tasks, self.leasing, self.actors]
        stored = [self.copies, self.adoption, self.appraising, self.redundancy]
        return [self.references, self.unread, *stored, *calls]

    def new_id(self, index: int = 0) -> ObjectId:
        self._last_number += 1
        return self._pack_id(self._last_number, index, self.id)

    def submit(
        self,
        callee: Callee,
        route: Route,
        args: Value,
        parent: ObjectId | None,
        dependencies: Dependencies | None = None,
        holds: list[Entry] | None = None,
        task_id: ObjectId | None = None,
    ) -> tuple[Task, list[Entry], bool]:
        """Returns the task, an entry for each result or a generator's one, and `Route.add`'s word.

        The task takes over a count on each of `holds`. A `task_id` is one that a client has chosen.
        """
        spec, now = callee.spec, self.host.wall_time()
        task = Task(task_id or self.new_id(), callee, route, args, spec.max_retries, parent, now)
        if holds:
            task.dependencies, task.holds = dependencies or None, holds
        count = spec.num_returns
        task.outputs = count if count >= 0 else 1
        entries = [Entry(task.id, task)] if count else []
        for index in range(1, count):
            entries.append(Entry(ids.result_id(task.id, index), task))
        for entry in entries:
            self.references.entries[entry.id] = entry
        if count < 0:
            task.stream = Stream(entries[0], task)
        return task, entries, self.tasks.start(task)

    def bind_plain(self, callee: Callee, route: Route) -> SubmitPlain:
        """The call path: what `submit` does, for one result and arguments with no references."""
        entries, pending, history = self.references.entries, self.tasks.pending, self.tasks.history
        own_id, pack_id, now = self.id, self._pack_id, self.host.wall_time
        retries, add = callee.spec.max_retries, route.add

        def submit(args: bytes, parent: ObjectId | None) -> tuple[Entry, bool]:
            number = self._last_number = self._last_number + 1
            task_id = pack_id(number, 0, own_id)
            task = pending[task_id] = Task(task_id, callee, route, args, retries, parent, now())
            entry = entries[task_id] = Entry(task_id, task)
            if history.on_activity is not None:
                history.on_activity()
            return entry, add(task)

        return submit

    def put(self, object_id: ObjectId, value: Value) -> Entry:
        entry = self.references.entries[object_id] = Entry(object_id, None, value)
        if not isinstance(value, bytes) and value.refs:
            entry.contained = self.references.acquire(value.refs)
        if type(value) is Stored:
            self.copies.track(entry, value)
        return entry

    def cancel(self, entry: Entry, force: bool, recursive: bool) -> None:
        if entry.kind == OWNED:
            self.tasks.cancel(ids.task_of(entry.id), force, recursive)
        elif entry.kind == BORROWED:
            owner = self.peers.owner_link(ids.owner_of(entry.id))
            owner.send(CancelOwned(entry.id, force, recursive))

    def free(self, entry: Entry) -> None:
        """Drop a stored value while references to it remain."""
        if entry.kind == BORROWED:
            self.peers.owner_link(ids.owner_of(entry.id)).send(FreeOwned(entry.id))
        elif entry.kind == OWNED and entry.value is None:
            self.references.watch(entry, partial(self.free, entry))
        elif entry.kind == OWNED and entry.count:
            if type(entry.value) is Stored:
                self.copies.discard(entry.value)
            elif type(entry.value) is Failed:
                self.unread.on_read([entry])
            text = f"Object {entry.id.hex()} was freed by a call to `free`."
            entry.freed = True
            error = errors.ObjectFreedError(text, entry.id.hex())
            self.references.resolve(entry, errors.as_value(error))

    def on_miss(
        self, object_id: ObjectId, value: Stored, miss: str, detail: str
    ) -> errors.RayError | None:
        entry = self.references.entries.get(object_id)
        if miss != "LOST" or entry is None:
            return store_error(miss, detail)
        self.references.report_missed(entry, value)
        return None

    def is_needed(self) -> bool:
        """Whether anything would be lost if this process ended now."""
        unfinished = self.tasks.has_unfinished() or self.creation.holds or self.head.unanswered
        kept = self.remains.pinned or self.remains.saved
        return bool(self.references.lent or unfinished or kept) or any(
            entry.kind == OWNED and entry.count and ids.is_actor_id(entry.id)
            for entry in self.references.entries.values()
        )

    # Moving: see `worker/succession/`

    def surroundings(self) -> list[object]:
        """What is this process's. In an heir, that one's takes the place of each."""
        wire = [self.host.real, self.peers.roaming, self.lookups]
        return [*wire, self.tasks.history, self._report_unread, self._write_to_store]

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if name not in _WIRING}

    def settle_on(self, node_id: NodeId) -> None:
        """Call for one that may move."""
        self.node_id = self.overflow.node_id = node_id
        self.leasing.settle_on(node_id)

    def freeze(self) -> None:
        """It does nothing more. The links of its process go on, and close as their nodes die."""
        self._is_frozen = True
        self.host.halt()
        self.head.stop()
        self.routes.update(dict.fromkeys(routes(*self._parts()), _ignore))

    def thaw(self, node_id: NodeId) -> None:
        """In its heir."""
        self._wire()
        self.settle_on(node_id)
        self.host.resume()

    # Lifecycle

    def on_unreferenced(self, entry: Entry) -> None:
        if type(entry.value) is Stored:
            self.copies.discard(entry.value)
        elif type(entry.value) is Failed:
            self.unread.drop(entry)
        elif ids.is_actor_id(entry.id) and not entry.freed:
            self.creation.on_last_handle(entry)
            if entry.lineage_count:
                return
        elif entry.lineage_count and entry.task is None:
            return  # a small value, which is its own recipe
        # A reference that carries its value is not counted, and may come back at any time.
        if type(entry.value) is not bytes or len(entry.value) > CARRIED_BYTES:
            entry.value = None
        entry.watchers, entry.freed = None, False
        self.lineage.forget_if_unused(entry)

    def on_revived(self, entry: Entry) -> None:
        if not ids.is_actor_id(entry.id):
            self.host.call_soon(partial(self.tasks.rebuild, entry, "it is needed again"))

    def on_missed(self, entry: Entry, missed: Stored) -> None:
        nodes = ", ".join(node_id.hex() for node_id in missed.nodes)
        self.copies.remove(missed.key, missed.nodes, f"it is no longer on node {nodes}")

    def _on_lost(self, entry: Entry, reason: str) -> None:
        self.tasks.rebuild(entry, reason)

    def _agent(self) -> Link:
        return self.peers.link(self.node_id)

    def _is_awaited(self, key: bytes) -> bool:
        return self.tasks.may_yet_name(key)

    def _tell_agent(self, message: object) -> None:
        self._agent().send(message)

    # Revival

    def on_call_reopened(self, actor_id: ObjectId) -> None:
        self.creation.wake(actor_id)

    def on_actor_forgotten(self, actor_id: ObjectId) -> None:
        self.creation.end(actor_id)

    # Receiver

    def on_messages(self, link: Link, messages: list[Any]) -> None:
        if link in self.peers.known:
            deliver(self.routes, link, messages)
        elif messages and type(first := messages[0]) is Reach:
            self.hosts.get(first.owner, turn_away)(link, messages)
        elif self.peers.admit(link):
            deliver(self.routes, link, messages)

    def greet(self, link: Link, messages: list[Any]) -> None:
        link.receiver = self
        if self.peers.admit(link):
            link.send(Reached(True))
            deliver(self.routes, link, messages[1:])

    def on_closed(self, link: Link, reason: str) -> None:
        self.adoption.on_closed(link, reason)
        self.references.on_closed(link, reason)
        self.peers.forget(link)
        if not self._is_frozen:
            self.copies.on_closed(link)
            self.redundancy.on_closed(link)
        self.tasks.on_closed(link)
        self.leasing.on_closed(link, reason)
        self.actors.on_closed(link, reason)
        self.unread.on_closed(link)
        for callback in self.on_link_closed:
            callback(link, reason)

    @handles(NodeGone)
    def on_node_gone(self, _link: Link | None, message: NodeGone) -> None:
        self.peers.on_node_died(message.node_id, message.reason)
        if not self._is_frozen:
            self.copies.on_node_died(message.node_id)
        for callback in self.on_node_died:
            callback(message)

    @handles(HeadChanged)
    def on_head_changed(self, _link: Link, _message: HeadChanged) -> None:
        self.head.reconnect()
        self.lookups.reconnect()
        for callback in self.on_head_replaced:
            callback()

    @handles(CancelOwned)
    def on_cancel_owned(self, _link: Link, message: CancelOwned) -> None:
        self.tasks.cancel(ids.task_of(message.id), message.force, message.recursive)

    @handles(FreeOwned)
    def on_free_owned(self, _link: Link, message: FreeOwned) -> None:
        if (entry := self.references.entries.get(message.id)) is not None:
            self.free(entry)
