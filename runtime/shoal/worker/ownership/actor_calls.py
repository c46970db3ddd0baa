"""Calls to actors: in order, straight to the actor, across its restarts.

The head says where an actor is. Calls wait in `unsent` until then, and behind any earlier call
whose arguments are missing. When the link breaks, the calls on it are sent again if they have a
retry left, or if the actor said that it started none of them. The others fail once the head has
told whether the actor is dead or only restarting, so that the error can say which.
"""

from __future__ import annotations

from bisect import insort
from collections import deque
from collections.abc import Callable
from functools import partial
from operator import attrgetter

from shoal.model import errors
from shoal.model.ids import ObjectId
from shoal.model.specs import TaskSpec
from shoal.wire.head_client import HeadClient
from shoal.wire.host import Host, Link
from shoal.wire.messages.calls import Leaving
from shoal.wire.messages.head import (
    ALIVE,
    DEAD,
    PENDING_CREATION,
    RESTARTING,
    ActorUpdate,
    WatchActor,
)
from shoal.wire.messages.leases import Cause
from shoal.wire.peers import Peers
from shoal.wire.routing import handles
from shoal.worker.ownership.records import OWNED, QUEUED, WAITING, Entry, Task, send_call
from shoal.worker.ownership.references import References
from shoal.worker.ownership.tasks import Tasks
from shoal.worker.ownership.unread_errors import UnreadErrors

_VERDICT_TIMEOUT_S = 3.0
_REDIAL_PAUSE_S = 0.25
_MAX_FAILED_DIALS = 120
_id_of = attrgetter("id")
_INTENDED = (Cause.KILLED, Cause.EXITED, Cause.UNREFERENCED, Cause.GROUP_REMOVED)
_DEATHS: dict[Cause, type[errors.ActorDiedError]] = {
    Cause.GROUP_REMOVED: errors.ActorPlacementGroupRemoved,
    Cause.OUT_OF_MEMORY: errors.ActorOutOfMemoryError,
    Cause.CROWDED_OUT: errors.ActorOutOfMemoryError,
}


def death_error(update: ActorUpdate) -> errors.RayError:
    if update.cause == Cause.UNSCHEDULABLE:
        return errors.ActorUnschedulableError(update.detail)
    if update.cause == Cause.RUNTIME_ENV:
        return errors.RuntimeEnvSetupError(update.detail)
    error = _DEATHS.get(update.cause, errors.ActorDiedError)(update.detail, update.id.hex())
    error.actor_init_failed = update.cause == Cause.CONSTRUCTOR
    error.preempted = update.cause == Cause.DRAINED
    error.intended = update.cause in _INTENDED
    return error


class ActorChannel:
    def __init__(self, calls: ActorCalls, actor_id: ObjectId, in_order: bool) -> None:
        self.id = actor_id
        self.latest = ActorUpdate(actor_id, PENDING_CREATION, 0, None, Cause.CRASH, "")
        self.link: Link | None = None
        self.unsent: deque[Task] = deque()
        self.sent: dict[ObjectId, Task] = {}
        self.on_change: Callable[[], object] | None = None
        self.on_idle: list[Callable[[], object]] = []
        self.leaving = False
        self.in_order = in_order
        self._calls = calls
        self._is_fenced = False  # an earlier incarnation of this process has calls to go first
        self._open = False  # the link leads to the incarnation that is alive
        self._slots: dict[TaskSpec, int] = {}
        self._waiting: set[Task] = set()  # for arguments, without holding up later calls
        self._in_doubt: list[Task] = []
        self._handle: Entry | None = None
        self._dial_due = False
        self._failed_dials = 0
        self._unseen_restart = False  # of an actor that shows them: no call has failed of it yet

    # Route

    def add(self, task: Task) -> bool:
        if self._handle is None:
            self._hold_handle()
        if self._open and not self.unsent and task.state == QUEUED and not task.attempt:
            sent = self.sent
            sent[task.id] = task
            send_call(task, self, self.link, self._slots)  # type: ignore[arg-type]
            return len(sent) == 1
        if task.state == WAITING and (task.attempt or not self.in_order):
            self._waiting.add(task)
        elif task.attempt:
            self._waiting.discard(task)
            insort(self.unsent, task, key=_id_of)  # calls that run again do so in their first order
        else:
            self.unsent.append(task)
        self._advance()
        return len(self.unsent) <= 1

    def on_ready(self, task: Task) -> None:
        if task in self._waiting:
            self._waiting.remove(task)
            self.add(task)
        else:
            self._advance()

    def on_withdrawn(self, task: Task) -> None:
        self._waiting.discard(task)
        self._calls.host.call_soon(self._advance)

    # Line

    def on_answered(self, task: Task, _seconds: float) -> None:
        del self.sent[task.id]
        if not self.sent:
            self._calls.release_later(self)

    def interrupt(self, task: Task, force: bool, spare: bool) -> None:
        """The actor decides what a cancellation does."""

    # An actor lives until its calls are answered, so they count as a handle.

    def _hold_handle(self) -> None:
        if (entry := self._calls.references.entries.get(self.id)) is not None and entry.count:
            entry.count += 1
            self._handle = entry

    @property
    def is_busy(self) -> bool:
        return bool(self.sent or self.unsent or self._waiting or self._in_doubt or self._is_fenced)

    def wait_for(self, fence: Entry) -> None:
        """No call is sent until it has a value. This takes over a count on it."""
        if fence.value is None:
            self._is_fenced, self._open = True, False
            self._calls.references.watch(fence, partial(self.wait_for, fence))
            return
        self._is_fenced = False
        self._open = self.link is not None and self.link.peer == self.latest.worker_id
        self._calls.references.release([fence])
        self._advance()

    def release_handle_if_idle(self) -> None:
        if self.is_busy:
            return
        while self.on_idle:
            self.on_idle.pop()()
        if self._handle is not None:
            handle, self._handle = self._handle, None
            # The actor holds the references in its results until they are borrowed.
            references = self._calls.references
            references.after_borrows(partial(references.release, [handle]))

    def undelivered(self) -> list[Task]:
        """The calls that would never run if this process ended now, though the actor lives on."""
        handle, link = self._handle, self.link
        if handle is not None and handle.kind == OWNED and not handle.freed:
            return []
        calls = [task for task in (*self.unsent, *self._waiting) if task.state in (QUEUED, WAITING)]
        if link is not None and (link.backlog_bytes or not link.established):
            calls += self.sent.values()
        return calls

    def _advance(self) -> None:
        unsent = self.unsent
        if self.latest.state == DEAD:
            while unsent:
                if (task := unsent.popleft()).state in (QUEUED, WAITING):
                    self._fail_as_dead(task)
        while unsent and unsent[0].state != WAITING:
            if unsent[0].state != QUEUED:
                unsent.popleft()
            elif self._has_restart_to_show() and not (unsent[0].retries_left or unsent[0].attempt):
                self._fail_as_restarted(unsent.popleft())
            elif self._open or self._dial():
                task = unsent.popleft()
                self._unseen_restart = False  # a call with retries has chosen not to see it
                self.sent[task.id] = task
                send_call(task, self, self.link, self._slots)  # type: ignore[arg-type]
            else:
                break
        if not unsent and not self.sent:
            self._calls.release_later(self)

    def _fail_as_dead(self, task: Task) -> None:
        error = death_error(self.latest)
        unread = None if error.intended else self._calls.unread.death_of(self.id)
        self._calls.tasks.fail(task, error, unread=unread)

    def _has_restart_to_show(self) -> bool:
        latest = self.latest
        return latest.shows_restarts and (self._unseen_restart or latest.state == RESTARTING)

    def _fail_as_restarted(self, task: Task) -> None:
        self._unseen_restart = False
        text = self.latest.detail or f"Actor {self.id.hex()} was restarted."
        error = errors.ActorUnavailableError(f"{text} The call did not run.", self.id.hex())
        self._calls.tasks.fail(task, error)

    def _dial(self) -> bool:
        """Only with a call to send: an actor that moves waits until it has heard on every link."""
        state, worker_id = self.latest.state, self.latest.worker_id
        may_dial = self.link is None and not (self._dial_due or self._is_fenced)
        if may_dial and state == ALIVE and worker_id is not None:
            self.link = self._calls.open(self, worker_id)
            self._open, self._slots, self.leaving = True, {}, False
        return self._open

    def on_update(self, update: ActorUpdate) -> None:
        if self.latest.is_final or update == self.latest:
            return
        if update.turn < self.latest.turn and not update.is_final:
            return  # the head has yet to hear that this process made it dormant, or woke it
        if update.shows_restarts and self.latest.worker_id not in (None, update.worker_id):
            self._unseen_restart = True
        if update.lost_state not in ("", self.latest.lost_state) and self.latest.incarnation:
            self._calls.unread.on_state_lost(update.lost_state)
            self._unseen_restart = update.shows_restarts
        self.latest, self._failed_dials = update, 0
        # An old link is left to end by itself: replies may still be on their way.
        self._open = self._open and self.link is not None and self.link.peer == update.worker_id
        self._dial_due = False
        self._settle_doubts()
        self._advance()
        if self.on_change is not None:
            self.on_change()

    def on_closed(self, link: Link, reason: str) -> None:
        tasks, sent = self._calls.tasks, list(self.sent.values())
        again = []
        for task in sent:
            if self.leaving or not link.established or task.cancelled:
                if tasks.take_back(task):
                    again.append(task)
            elif task.retries_left:
                tasks.next_attempt(task, True, f"The link to the actor broke: {reason}")
                task.state = QUEUED
                again.append(task)
            else:
                self._in_doubt.append(task)
        self.sent.clear()
        self.unsent.extendleft(reversed(again))
        self.link, self._open = None, False
        if self.latest.worker_id != link.peer:
            self._settle_doubts()
        else:
            host = self._calls.host
            self._dial_due = True
            self._failed_dials = 0 if link.established else self._failed_dials + 1
            host.call_later(_REDIAL_PAUSE_S, partial(self._redial, reason))
            if self._in_doubt:
                host.call_later(_VERDICT_TIMEOUT_S, partial(self._settle_doubts, reason))
        self._advance()

    def _redial(self, reason: str) -> None:
        self._dial_due = False
        if self._failed_dials >= _MAX_FAILED_DIALS:
            self._failed_dials = 0
            text = f"Actor {self.id.hex()} cannot be reached ({reason}). The call did not run."
            for task in [task for task in self.unsent if task.state == QUEUED]:
                self._calls.tasks.fail(task, errors.ActorUnavailableError(text, self.id.hex()))
        self._advance()

    def _settle_doubts(self, reason: str = "") -> None:
        in_doubt, self._in_doubt = self._in_doubt, []
        text = f"Actor {self.id.hex()} is unavailable, and the call may or may not have run. " + (
            f"The link to it broke: {reason}." if reason else self.latest.detail
        )
        for task in in_doubt:
            if self.latest.state == DEAD:
                self._fail_as_dead(task)
            else:
                error = errors.ActorUnavailableError(text, self.id.hex())
                error.intended = not reason and self.latest.cause in _INTENDED
                self._calls.tasks.fail(task, error)
        if in_doubt:
            self._unseen_restart = False
            self._calls.release_later(self)


class ActorCalls:
    def __init__(
        self,
        host: Host,
        peers: Peers,
        head: HeadClient,
        references: References,
        tasks: Tasks,
        unread: UnreadErrors,
    ) -> None:
        self.host = host
        self.references = references
        self.tasks = tasks
        self.unread = unread
        self.channels: dict[ObjectId, ActorChannel] = {}
        self._peers = peers
        self._head = head
        self._watched: set[ObjectId] = set()
        self._by_link: dict[Link, ActorChannel] = {}
        self._maybe_idle: dict[ActorChannel, None] = {}
        head.on_connect.append(self._watch_all)

    def channel(self, actor_id: ObjectId, in_order: bool) -> ActorChannel:
        if (channel := self.channels.get(actor_id)) is None:
            channel = self.channels[actor_id] = ActorChannel(self, actor_id, in_order)
            # A counted handle gets its value once the head knows of the actor. Asking any sooner
            # would be answered with "no such actor".
            handle = self.references.entries.get(actor_id)
            if handle is not None and handle.value is None:
                handle.count += 1
                self.references.watch(handle, partial(self._watch, actor_id, [handle]))
            else:
                self._watch(actor_id, [])
        return channel

    def _watch(self, actor_id: ObjectId, held: list[Entry]) -> None:
        if actor_id in self.channels:
            self._watched.add(actor_id)
            self._head.send(WatchActor(actor_id))
        self.references.release(held)

    def _watch_all(self) -> None:
        for actor_id in sorted(self._watched):
            self._head.send(WatchActor(actor_id))

    def open(self, channel: ActorChannel, worker_id: bytes) -> Link:
        link = self._peers.open(worker_id)
        self._by_link[link] = channel
        return link

    def undelivered(self) -> list[Task]:
        return [task for channel in self.channels.values() for task in channel.undelivered()]

    def awaiting_head(self) -> Task | None:
        """A call that cannot be sent until the head says where its actor is."""
        for channel in self.channels.values():
            if channel.latest.state != ALIVE:
                for task in channel.unsent:
                    if task.state == QUEUED:
                        return task
        return None

    def release_later(self, channel: ActorChannel) -> None:
        """Not at once, so that back-to-back calls do not pay for it each time."""
        if not self._maybe_idle:
            self.host.call_later(0.01, self.release_idle)
        self._maybe_idle[channel] = None

    def release_idle(self) -> None:
        channels, self._maybe_idle = self._maybe_idle, {}
        for channel in channels:
            channel.release_handle_if_idle()

    @handles(ActorUpdate)
    def on_update(self, _link: Link | None, update: ActorUpdate) -> None:
        if (channel := self.channels.get(update.id)) is not None:
            if update.is_final:
                del self.channels[update.id]
                self._watched.discard(update.id)
            channel.on_update(update)

    @handles(Leaving)
    def on_leaving(self, link: Link, _message: Leaving) -> None:
        if (channel := self._by_link.get(link)) is not None:
            channel.leaving = True
            # Closing lets go of the references in its results.
            self.references.after_borrows(partial(link.close, "the actor is moving"))

    def on_closed(self, link: Link, reason: str) -> None:
        if (channel := self._by_link.pop(link, None)) is not None:
            channel.on_closed(link, reason)
