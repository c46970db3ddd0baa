"""Actors' lives: names, restarts and ends. `actor_placement.py` finds them their nodes.

    DEPENDENCIES_UNREADY -> PENDING_CREATION -> ALIVE <-> RESTARTING, and from each to DEAD

An incarnation starts only after the one before has been reported ended, or its node declared
dead, so only one is ever heard.

A drain asks an actor to move, and it stays ALIVE until it has stopped taking calls and sends
`KeepState`. A move is not charged.

A *dormant* actor has lost its last handle, but made results that may have to be rebuilt. It is DEAD
and has given up its process and its name. Only its recipe is kept, so that its owner can send it
back to RESTARTING, uncharged.
"""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable

from msgspec import Struct

from shoal.head.actor_queue import ActorQueue
from shoal.head.actor_states import ActorStates
from shoal.head.answers import answers
from shoal.head.ended import Ended
from shoal.head.events import EventLog
from shoal.head.heirs import Heirs
from shoal.head.journal import Journal, NoRoomError
from shoal.head.nodes import Nodes
from shoal.head.watchers import Watchers
from shoal.model.events import ACTOR_RESTARTED, WARNING, actor_event
from shoal.model.ids import NodeId, ObjectId, ProcessId, node_of, owner_of
from shoal.model.specs import UNLIMITED, ActorSpec, Constructor, JobSpec
from shoal.wire.host import Host, Link
from shoal.wire.messages import head as api
from shoal.wire.messages import nodes as wire
from shoal.wire.messages.hand_over import KeepState
from shoal.wire.messages.head import (
    ALIVE,
    DEAD,
    DEPENDENCIES_UNREADY,
    MEANT_ENDS,
    RESTARTING,
    ActorRow,
)
from shoal.wire.messages.leases import Cause
from shoal.wire.routing import handles

_REMEMBERED_DEAD = 10_000
_REMEMBERED_GONE = 10_000
_FINAL = (Cause.EXITED, Cause.CONSTRUCTOR, Cause.RUNTIME_ENV, Cause.GROUP_REMOVED)
_DRAINED = "its node is being drained."


class Recipe(Struct):
    """What it takes to start an actor. Its class and its arguments are only in the journal."""

    job: JobSpec


class _StoredRecipe(Recipe):
    constructor: Constructor | None = None


class Actors:
    def __init__(
        self,
        host: Host,
        journal: Journal,
        event_log: EventLog,
        nodes: Nodes,
        on_queued: Callable[[], object],
    ) -> None:
        self.rows: dict[ObjectId, ActorRow] = journal.load("actor", ActorRow)
        self.recipes: dict[ObjectId, Recipe] = journal.load("recipe", Recipe)  # if not ended
        self.queue = ActorQueue(self.save, on_queued)
        self.watchers = Watchers()
        self.states = ActorStates(journal, event_log)
        self.heirs = Heirs(journal, nodes, self._has_ended, self._end_orphans)
        self.exiting: dict[ProcessId, ProcessId] = {}  # workers of dead actors, and their jobs
        self.on_dead: Callable[[ObjectId], object] = lambda _: None
        self.on_forgotten: Callable[[ActorRow], object] = lambda _: None
        self.job_goes_on: Callable[[ActorSpec], bool] = lambda _: False
        self._host = host
        self._journal = journal
        self._event_log = event_log
        self._nodes = nodes
        self._dead = Ended(_REMEMBERED_DEAD)
        for key, row in self.rows.items():
            if row.state == DEAD and not row.dormant:
                self._dead.add(key, row.cause not in MEANT_ENDS)
        self._names: dict[tuple[str, str], ActorRow] = {}
        self._class_uses: Counter[bytes] = Counter()
        self._by_owner: dict[ProcessId, dict[ObjectId, None]] = {}
        self._gone: OrderedDict[ProcessId, None] = OrderedDict()
        for row in self.living():
            self._index(row)

    def living(self) -> list[ActorRow]:
        """The dormant too."""
        return [self.rows[actor_id] for actor_id in self.recipes]

    def code_and_constructor(self, row: ActorRow) -> tuple[bytes, Constructor]:
        """Of one that has been launched. Raises OSError if they cannot be read."""
        recipe = self._journal.get("recipe", row.spec.id, _StoredRecipe)
        return self._journal.get("class", row.spec.code_id, bytes), recipe.constructor

    def _index(self, row: ActorRow) -> None:
        spec = row.spec
        self._class_uses[spec.code_id] += 1
        self._by_owner.setdefault(owner_of(spec.id), {})[spec.id] = None
        if spec.name and not row.turn:
            self._names[spec.namespace, spec.name] = row

    def _free_name(self, row: ActorRow) -> None:
        if self._names.get(key := (row.spec.namespace, row.spec.name)) is row:
            del self._names[key]

    def save(self, row: ActorRow) -> None:
        self._journal.put("actor", row.spec.id, row)

    def _announce(self, row: ActorRow) -> None:
        self.save(row)
        update = _update(row)
        self.watchers.tell(row.spec.id, update, last=update.is_final)

    # Requests

    @answers(api.RegisterActor)
    def on_register(self, _link: Link, request: api.RegisterActor) -> ActorRow | None:
        spec, owner = request.spec, owner_of(request.spec.id)
        if spec.id in self.rows:
            return None
        if spec.name and (holder := self._names.get((spec.namespace, spec.name))):
            return holder
        refusal = None
        if spec.code_id not in self._class_uses:
            try:
                self._journal.put("class", spec.code_id, self._journal.pack(request.code))
            except NoRoomError as error:
                refusal = f"its class cannot be kept. {error}"
        row = self.rows[spec.id] = ActorRow(spec, created_at=self._host.wall_time())
        self.recipes[spec.id] = Recipe(request.job)
        self._journal.put("recipe", spec.id, self.recipes[spec.id])
        self._index(row)
        self.save(row)
        if refusal is not None:
            self.end(row, Cause.UNSCHEDULABLE, refusal)
        elif not spec.detached and self._has_ended(owner) and owner not in self.heirs.rows:
            self._end_orphans(owner)
        return None

    @answers(api.LaunchActor)
    def on_launch(self, _link: Link, request: api.LaunchActor) -> None:
        row = self.rows.get(request.id)
        if row is not None and row.state == DEPENDENCIES_UNREADY:
            recipe = _StoredRecipe(self.recipes[request.id].job, request.constructor)
            try:
                self._journal.put("recipe", request.id, self._journal.pack(recipe))
            except NoRoomError as error:
                self.end(row, Cause.UNSCHEDULABLE, f"its arguments cannot be kept. {error}")
                return
            row.state = api.PENDING_CREATION
            self.save(row)
            self.queue.add(row)

    @answers(api.KillActor)
    def on_kill(self, _link: Link, request: api.KillActor) -> None:
        if request.id not in self.recipes:
            return
        row = self.rows[request.id]
        if not request.restart or not _may_restart(row):
            self.end(row, request.cause, request.detail, request.orphaned)
        elif row.node_id is not None and not row.stopping and request.token != row.last_kill:
            row.last_kill = request.token
            self._stop_for_restart(row, request.cause, request.detail)

    @answers(KeepState)
    def on_keep_state(self, link: Link, request: KeepState) -> None:
        row = self.rows[request.id] if request.id in self.recipes else None
        if row is None or row.incarnation != request.incarnation:
            return
        if row.stopping or row.node_id is None:  # this is a repeat, or it has been killed
            return
        self.states.drop(row)
        if request.state is not None:
            self.states.keep(row, request.state)
        self.states.add_forebear(row, link.peer, self._by_owner)
        row.was_alive = True
        self._stop_for_restart(row, Cause.DRAINED, request.why_not or _DRAINED)

    @answers(api.SetDormant)
    def on_set_dormant(self, _link: Link, request: api.SetDormant) -> None:
        if request.id not in self.recipes or request.turn <= (row := self.rows[request.id]).turn:
            return
        row.turn = request.turn
        if not request.dormant:
            row.state, row.dormant, row.ended_at = RESTARTING, False, 0.0
            self._announce(row)
            if not row.stopping:
                self.queue.add(row)
        elif row.state == DEPENDENCIES_UNREADY or not _may_restart(row):
            self.end(row, Cause.UNREFERENCED, api.UNREFERENCED_DETAIL)
        else:
            row.state, row.dormant, row.ended_at = DEAD, True, self._host.wall_time()
            row.cause, row.detail = Cause.UNREFERENCED, api.UNREFERENCED_DETAIL
            row.stopping = row.node_id is not None
            self._free_name(row)
            self.states.drop(row)
            self._announce(row)
            self._send_stop(row)
            self.queue.unqueue(row)

    @answers(api.FindActor)
    def on_find(self, _link: Link, request: api.FindActor) -> ActorRow | None:
        return self._names.get((request.namespace, request.name))

    @answers(api.ListActors)
    def on_list(self, _link: Link, request: api.ListActors) -> list[ActorRow]:
        if request.id is not None:
            return [self.rows[request.id]] if request.id in self.rows else []
        return list((self._names if request.named_only else self.rows).values())

    @handles(api.WatchActor)
    def on_watch(self, link: Link, message: api.WatchActor) -> None:
        if (row := self.rows.get(message.id)) is None:
            detail = f"Actor {message.id.hex()} ended long ago, or belongs to another cluster."
            link.send(api.ActorUpdate(message.id, DEAD, 0, None, Cause.CRASH, detail))
            return
        link.send(update := _update(row))
        if not update.is_final:
            self.watchers.add(message.id, link)

    # From nodes

    def current(self, link: Link, actor_id: ObjectId, incarnation: int) -> ActorRow | None:
        row = self.rows.get(actor_id)
        return row if row and (row.node_id, row.incarnation) == (link.peer, incarnation) else None

    @handles(wire.ActorReady)
    def on_ready(self, link: Link, message: wire.ActorReady) -> None:
        if (row := self.current(link, message.actor.id, message.actor.incarnation)) is not None:
            self._ready(row, message.actor)

    def _ready(self, row: ActorRow, hosted: wire.HostedActor) -> None:
        if row.state not in (ALIVE, DEAD) and not row.stopping:
            row.state, row.worker_id, row.pid = ALIVE, hosted.worker_id, hosted.pid
            row.was_alive, row.label = True, hosted.label
            self.states.on_constructed(row)
            self._announce(row)

    @handles(wire.ActorEnded)
    def on_ended(self, link: Link, message: wire.ActorEnded) -> None:
        if (row := self.current(link, message.id, message.incarnation)) is not None:
            self._incarnation_ended(row, message.cause, message.detail)

    def _incarnation_ended(self, row: ActorRow, cause: Cause, detail: str) -> None:
        if row.spec.id not in self.recipes:
            return
        if row.stopping and row.cause == Cause.UNREFERENCED:  # it is dormant, or was
            self.queue.add(row)
            return
        if row.stopping and cause not in _FINAL:
            cause, detail = row.cause, row.detail
        # A move is no fault of the actor's, so it needs only a state, or to be able to do without.
        is_whole = row.has_state or not row.was_alive
        moved = cause == Cause.DRAINED and (is_whole or row.spec.max_restarts)
        if cause == Cause.DRAINED and row.spec.is_movable and not is_whole:
            if row.state == ALIVE or row.stopping:
                self.states.note_lost(row, detail)
        if cause in _FINAL or not (moved or _may_restart(row)):
            self.end(row, cause, detail)
            return
        row.has_moved = row.has_state
        if not row.has_state:
            self._end_earlier_children(row, only_named=cause == Cause.DRAINED)
        if not moved:
            row.restarts += 1
            what = f"begins restart {row.restarts}: {detail}"
            self._event_log.add(actor_event(WARNING, ACTOR_RESTARTED, row.spec, row.node_id, what))
        row.state, row.cause, row.detail, row.stopping = RESTARTING, cause, detail, False
        row.node_id = row.worker_id = None
        self._announce(row)
        self.queue.add(row)

    def _end_earlier_children(self, row: ActorRow, only_named: bool) -> None:
        """Heirs would keep them, and its constructor is about to make them again, names and all.

        After a drain those end by themselves that no one can reach.
        """
        for owner in filter(None, [*self.states.take_forebears(row), row.worker_id]):
            if only_named or owner != row.worker_id:
                self._end_orphans(owner, only_named)

    def _stop_for_restart(self, row: ActorRow, cause: Cause, detail: str) -> None:
        row.state, row.worker_id, row.stopping = RESTARTING, None, True
        row.cause, row.detail, row.has_moved = cause, detail, row.has_state
        self._announce(row)
        self._send_stop(row)

    def _send_stop(self, row: ActorRow) -> None:
        if row.node_id is not None:
            bequeath = row.orphaned and self.job_goes_on(row.spec)
            stop = wire.StopActor(
                row.spec.id, row.incarnation, row.cause, row.detail, row.orphaned, bequeath
            )
            self._nodes.send(row.node_id, stop)
            if row.state == DEAD and row.worker_id and row.worker_id not in self._gone:
                self.exiting[row.worker_id] = row.spec.job_id

    def end(self, row: ActorRow, cause: Cause, detail: str, orphaned: bool = False) -> None:
        spec = row.spec
        if spec.id not in self.recipes:
            return
        if not row.dormant:
            row.state, row.cause, row.detail = DEAD, cause, detail
            row.ended_at = self._host.wall_time()
        row.dormant, row.orphaned = False, orphaned
        self.states.drop(row)
        self._announce(row)
        self._send_stop(row)
        self.queue.remove(row)
        self._forget_recipe(row)
        self.states.take_forebears(row)
        self._dead.add(spec.id, row.cause not in MEANT_ENDS)
        if (oldest := self._dead.take_surplus()) is not None:
            self.on_forgotten(self.rows.pop(oldest))
            self._journal.put("actor", oldest, None)
        self.on_dead(spec.id)

    def _forget_recipe(self, row: ActorRow) -> None:
        spec, owner = row.spec, owner_of(row.spec.id)
        del self.recipes[spec.id], self._by_owner[owner][spec.id]
        self._journal.put("recipe", spec.id, None)
        self._free_name(row)
        if not self._by_owner[owner]:
            del self._by_owner[owner]
        self._class_uses[spec.code_id] -= 1
        if not self._class_uses[spec.code_id]:
            del self._class_uses[spec.code_id]
            self._journal.put("class", spec.code_id, None)

    # From the rest of the head

    def on_process_gone(self, process_id: ProcessId) -> None:
        self._gone[process_id] = None
        self.exiting.pop(process_id, None)
        if len(self._gone) > _REMEMBERED_GONE:
            self._gone.popitem(last=False)
        self.heirs.on_process_gone(process_id)
        if process_id not in self.heirs.rows:
            self._end_orphans(process_id)

    def _has_ended(self, process_id: ProcessId) -> bool:
        return process_id in self._gone or node_of(process_id) in self._nodes.dead

    def _end_orphans(self, owner: ProcessId, only_named: bool = False) -> None:
        for row in [self.rows[each] for each in self._by_owner.get(owner, ())]:
            if only_named and (row.spec.detached or not row.spec.name):
                continue
            if not row.spec.detached or row.state == DEPENDENCIES_UNREADY:
                detail = "its owner, the process that created it, has ended."
                self.end(row, Cause.KILLED, detail, orphaned=True)

    def on_node_died(self, node_id: NodeId, reason: str) -> None:
        self.heirs.on_node_died(node_id)
        for owner in [owner for owner in self._by_owner if node_of(owner) == node_id]:
            self.on_process_gone(owner)
        # A machine that is taken back may go before its drain's deadline. That is no surprise.
        cause = Cause.DRAINED if self._nodes.dead[node_id].load.draining else Cause.NODE_DIED
        for row in self.living():
            if row.node_id == node_id:
                detail = f"its node {node_id.hex()} died: {reason}."
                if row.state == ALIVE or row.stopping:
                    self._incarnation_ended(row, cause, detail)
                else:  # no call can have reached it
                    self.queue.add(row)
        self._forget_exiting(node_id, set())

    def _forget_exiting(self, node_id: NodeId, living: set[ProcessId]) -> None:
        for worker_id in [each for each in self.exiting if node_of(each) == node_id]:
            if worker_id not in living:
                del self.exiting[worker_id]

    def on_node_draining(self, node_id: NodeId) -> None:
        for row in self.living():
            if row.node_id == node_id and row.spec.leaves_in_a_drain and not row.stopping:
                move = wire.StopActor(row.spec.id, row.incarnation, Cause.DRAINED, _DRAINED)
                self._nodes.send(node_id, move)

    def check_owner(self, process_id: ProcessId) -> None:
        """Word of its end may have come before its actor did, to a head that has since died."""
        if process_id in self._by_owner and process_id not in self.heirs.rows:
            self._nodes.send(node_of(process_id), wire.CheckProcesses([process_id]))

    def reconcile(self, node: wire.RegisterNode) -> None:
        """Make up for whatever either side missed while they had no link."""
        node_id, processes = node.info.id, set(node.processes)
        hosted = {(each.id, each.incarnation): each for each in node.actors}
        ended = {(each.id, each.incarnation): each for each in node.ended_actors}
        self.heirs.reconcile(node_id, processes)
        # An owner that is not listed has ended, or is newer than the list.
        if unlisted := [p for p in self._by_owner if node_of(p) == node_id and p not in processes]:
            self._nodes.send(node_id, wire.CheckProcesses(unlisted))
        for row in [row for row in self.living() if row.node_id == node_id]:
            key = row.spec.id, row.incarnation
            if (actor := hosted.pop(key, None)) is not None:
                if row.stopping:
                    self._send_stop(row)
                elif actor.worker_id is not None:
                    self._ready(row, actor)
            elif key in ended:
                self._incarnation_ended(row, ended[key].cause, ended[key].detail)
            elif row.state == ALIVE:
                self._incarnation_ended(row, Cause.CRASH, "its worker ended.")
            else:
                self.queue.add(row)
        for key in hosted:
            dead = self.rows.get(key[0])
            if dead and (dead.state, dead.node_id, dead.incarnation) == (DEAD, node_id, key[1]):
                self._send_stop(dead)  # as before: it may be running its hooks, or handing over
            else:
                self._nodes.send(node_id, wire.StopActor(*key, Cause.KILLED, "it has ended."))
        self._forget_exiting(node_id, processes)


def _may_restart(row: ActorRow) -> bool:
    return row.spec.max_restarts == UNLIMITED or row.restarts < row.spec.max_restarts


def _update(row: ActorRow) -> api.ActorUpdate:
    spec, detail = row.spec, ""
    if row.state in (DEAD, RESTARTING):
        name = f"{spec.class_name} {spec.name!r}" if spec.name else spec.class_name
        detail = f"Actor {name} ({spec.id.hex()}) is {row.state.lower()}: {row.detail}"
    worker_id = row.worker_id if row.state == ALIVE else None
    return api.ActorUpdate(
        spec.id,
        row.state,
        row.incarnation,
        worker_id,
        row.cause,
        detail,
        row.dormant,
        row.turn,
        spec.shows_restarts and row.was_alive and not row.has_moved,
        row.lost_state,
    )
