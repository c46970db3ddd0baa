"""What a drain's deadline costs, told as one event, and to the drivers that it concerns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from shoal.model import ids
from shoal.model.events import DRAIN_INCOMPLETE, ERROR, actor_title, node_event
from shoal.model.ids import ProcessId
from shoal.model.specs import JobSpec
from shoal.node.cluster import Cluster
from shoal.node.evacuation import Evacuation
from shoal.node.hosting import Actor
from shoal.node.leases import Lease
from shoal.node.worker_records import Worker
from shoal.node.workers import WorkerPool
from shoal.wire.messages.processes import Notice
from shoal.wire.peers import Peers

LISTED = 100  # of each kind, in the event's details
_NAMED = 3  # of each kind, in its message
_LONGEST_NAME = 80
_MOST_TOLD = 100

# The keys of the details, and their headings in the message. The gravest come first.
_KINDS = {
    "objects_lost": "Objects that cannot be rebuilt",
    "objects_in_doubt": "Objects whose owner did not say if they can be rebuilt",
    "actors_dead": "Actors that died",
    "actors_reset": "Actors that restart without their state",
    "owners": "Processes that did not hand over what they own",
    "drivers": "Drivers that ended",
    "tasks": "Tasks that were cut off",
    "objects_to_rebuild": "Objects that must be rebuilt",
}
_OBJECTS = {False: "objects_lost", None: "objects_in_doubt", True: "objects_to_rebuild"}


class _Loss(NamedTuple):
    name: str  # empty if it has only its id
    id: bytes  # for a task, its worker's
    concerns: ProcessId  # a job, or an owner, which prints to its job's driver


class Losses:
    def __init__(
        self,
        cluster: Cluster,
        peers: Peers,
        pool: WorkerPool,
        evacuation: Evacuation,
        drivers: Callable[[], Iterable[JobSpec]],
    ) -> None:
        self._cluster = cluster
        self._peers = peers
        self._pool = pool
        self._evacuation = evacuation
        self._drivers = drivers
        self._lost: dict[str, dict[bytes, _Loss]] = {kind: {} for kind in _KINDS}
        self._workers: dict[ProcessId, Worker] = {}  # as at the deadline

    def _note(self, kind: str, name: str, some_id: bytes, concerns: ProcessId) -> None:
        self._lost[kind][some_id] = _Loss(name[:_LONGEST_NAME], some_id, concerns)

    def on_deadline(self) -> None:
        """Call it when the leases have been recalled, and before anything is ended."""
        self._workers = dict(self._pool.by_id)
        for worker in self._workers.values():
            tenant, job_id = worker.tenant, worker.kind.job_id
            if worker.exiting:  # its work is done, and the head tells of a state that was not saved
                continue
            if isinstance(tenant, Lease) and tenant.started:
                self._note("tasks", tenant.request.name, worker.id, job_id)
            elif isinstance(tenant, Actor) and tenant.constructed:
                spec = tenant.spec
                kind = "actors_reset" if spec.max_restarts else "actors_dead"
                self._note(kind, actor_title(spec), spec.id, job_id)

    def report(self, reason: str) -> str:
        """Adds what is still here, and returns what it has said, which needs a moment to go."""
        self._note_the_rest()
        lost = {kind: list(each.values()) for kind, each in self._lost.items() if each}
        if not lost:
            return ""
        parts = " ".join(_sentence(_KINDS[kind], each) for kind, each in lost.items())
        what = f"ran out of time to drain ({reason}). {parts}"
        event = node_event(ERROR, DRAIN_INCOMPLETE, self._cluster.node, what)
        event.details = {kind: _details(kind, each) for kind, each in lost.items()}
        self._cluster.event_log.add(event)
        self._pass_on()
        concerned = dict.fromkeys(loss.concerns for each in lost.values() for loss in each)
        for process_id in list(concerned)[:_MOST_TOLD]:
            self._peers.owner_link(process_id).send(Notice(process_id, event.message))
        return event.message

    def _note_the_rest(self) -> None:
        workers = self._workers
        for worker in workers.values():
            if worker.overstayed or (worker.bequeaths and not worker.hung_up):
                name = f"{worker.process.label or 'worker'} pid={worker.process.pid}"
                self._note("owners", name, worker.id, worker.kind.job_id)
        for job in self._drivers():
            self._note("drivers", f"job {ids.job_name(job.id)}", job.id, job.id)
        for each in self._evacuation.stranded():
            owner = ids.owner_of(each.id)
            concerns = workers[owner].kind.job_id if owner in workers else owner
            self._note(_OBJECTS[each.can_be_rebuilt], "", each.id, concerns)

    def _pass_on(self) -> None:
        """The head may be away, and this node cannot wait for it."""
        nodes = self._cluster.view.nodes
        staying = [node_id for node_id, node in nodes.items() if not node.load.draining]
        staying.sort(key=lambda node_id: nodes[node_id].info.is_head)
        if staying := staying or list(self._cluster.neighbours.takers):
            self._cluster.event_log.pass_on(self._peers.link(staying[0]))


def _sentence(heading: str, losses: list[_Loss]) -> str:
    counts = Counter(loss.name or loss.id.hex() for loss in losses)
    shown = counts.most_common(_NAMED)
    names = [name if count == 1 else f"{name} x{count}" for name, count in shown]
    if more := len(losses) - sum(count for _, count in shown):
        names.append(f"and {more} more")
    return f"{heading} ({len(losses)}): {', '.join(names)}."


def _details(kind: str, losses: list[_Loss]) -> dict[str, object]:
    field = "worker_id" if kind == "tasks" else "id"
    listed = [
        {field: loss.id.hex()} | ({"name": loss.name} if loss.name else {})
        for loss in losses[:LISTED]
    ]
    return {"count": len(losses), "listed": listed}
