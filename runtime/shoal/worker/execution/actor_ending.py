"""How an actor stops taking calls, and parts from its callers. Pure logic.

One that moves stays alive to the head and its callers until `lull.py` has found a moment between
calls. Then each caller is sent `Leaving`, and takes back the calls that have no answer.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Protocol

from shoal.model.errors import ActorUnavailableError
from shoal.model.ids import ProcessId
from shoal.model.settings import ACTOR_EXIT_GRACE_S, SLOW_EXIT_S
from shoal.model.specs import SavedState
from shoal.wire.host import Host, Link
from shoal.wire.messages.calls import Leaving
from shoal.wire.messages.hand_over import KeepState
from shoal.wire.messages.processes import ActorExiting, Construct, EndActor
from shoal.wire.routing import handles
from shoal.worker.execution.actor_queue import ActorQueue
from shoal.worker.execution.answers import Answers
from shoal.worker.execution.departure import Pause
from shoal.worker.execution.ending import Ending, Role
from shoal.worker.execution.inbox import Inbox, Invocation
from shoal.worker.execution.lull import Lull
from shoal.worker.ownership.owner import Owner
from shoal.worker.ownership.records import Entry

_FAREWELL_S = 2.0
# An orphan goes on this long with the calls that it has. Its program is waiting to exit.
_LAST_CALLS_S = 1.0
_LAST_CALLS_UNHOOKED_S = 0.1
_IDLE_LOOK_S = 0.005
# The end of a drain is kept for saving and moving the state: this share of it, and no more than so.
_SAVING_SHARE = 1 / 3
_LONGEST_SAVING_S = 30.0
# Its own threads and tasks get that share of what is left once no call runs, and no more than so.
_LONGEST_REST_S = 10.0


class RunningActor(Protocol):
    def has_exit_hook(self) -> bool: ...

    def interrupt_main_thread(self) -> None:
        """A call that is running there should exit."""


class ActorEnding:
    def __init__(
        self,
        host: Host,
        agent: Link,
        owner: Owner,
        inbox: Inbox,
        answers: Answers,
        queue: ActorQueue,
        ending: Ending,
        order: Construct,
        actor: RunningActor,
    ) -> None:
        self._host = host
        self._agent = agent
        self._owner = owner
        self._inbox = inbox
        self._answers = answers
        self._queue = queue
        self._ending = ending
        self._spec = order.spec
        self._incarnation = order.incarnation
        self._actor = actor
        self._moving = False
        self._leaves_at = 0.0
        self._may_return = order.spec.may_return
        self._patience_s = _FAREWELL_S  # for calls that are running as it ends
        ending.role = Role.ACTOR

    @property
    def wants_state(self) -> bool:
        """Once it has wound down: whether to save its state and call `leave_state`."""
        return self._moving and self._spec.is_movable

    @property
    def rest_s(self) -> float:
        return min(_SAVING_SHARE * (self._leaves_at - self._host.now()), _LONGEST_REST_S)

    def on_exit_actor(self) -> None:
        self._agent.send(ActorExiting())
        self._ending.decide(by_plan=True)
        self._patience_s = ACTOR_EXIT_GRACE_S - 2 * _FAREWELL_S
        self._may_return = self._moving = False

    def on_system_exit(self, invocation: Invocation | None, last_words: str) -> None:
        """Its caller gets no answer, and learns of the actor's end."""
        self._ending.announce(last_words)
        self._moving = False
        if invocation is not None:
            self._inbox.discard(invocation)

    @handles(EndActor)
    def on_end(self, _link: Link, message: EndActor) -> None:
        if self._ending.is_decided:
            self._moving &= message.drained
        elif message.orphaned:
            self._moving = False
            last_calls_s = _LAST_CALLS_S if self._actor.has_exit_hook() else _LAST_CALLS_UNHOOKED_S
            self._stop_by(self._host.now() + last_calls_s, message.drained or message.bequeath)
        elif not message.drained:
            self._moving = False
            self._ending.decide(by_plan=True)
        else:
            self._await_lull(message.time_left_s)

    def _await_lull(self, time_left_s: float) -> None:
        patience_s = time_left_s - min(_SAVING_SHARE * time_left_s, _LONGEST_SAVING_S)
        self._leaves_at = self._host.now() + time_left_s
        if self._queue.lull is not None:
            self._queue.lull.hurry(patience_s)
            return
        self._moving, self._inbox.accept = True, lambda _: None
        self._queue.lull = Lull(
            self._host,
            self._inbox,
            self._queue,
            self._awaited,
            patience_s,
            self._on_lull,
            self._evict,
        )

    def _awaited(self) -> set[ProcessId | None]:
        channels = self._owner.actors.channels.values()
        return {channel.latest.worker_id for channel in channels if channel.is_busy}

    def _on_lull(self) -> None:
        if self._moving:
            self._ending.decide(by_plan=True)

    def _evict(self, running: list[Invocation]) -> None:
        """A coroutine can be stopped where it awaits, and a generator where it yields."""
        for call in running if self.wants_state else ():
            if not call.cancelled and (call.abort or call.target.spec.num_returns < 0):
                text = (
                    f"{call.target.spec.name} was cancelled, and may have done a part of its work: "
                    "its node was being drained, and the actor had to move before the deadline."
                )
                self._answers.evicted[call] = ActorUnavailableError(text, self._spec.id.hex())
                call.cancelled = True
                self._queue.interrupt(call)

    def _stop_by(self, deadline: float, by_plan: bool) -> None:
        """As soon as it has no call left. One that still runs then is interrupted, if it can be."""
        if self._ending.is_decided:
            return
        if self._inbox.active and self._host.now() < deadline:
            self._host.call_later(_IDLE_LOOK_S, partial(self._stop_by, deadline, by_plan))
            return
        self._patience_s = 0.0
        self._ending.decide(by_plan)
        if self._inbox.active:
            self._actor.interrupt_main_thread()

    def wind_down(self) -> Iterator[Pause]:
        """Once the end is decided. The main thread sits out each pause."""
        self._ending.announce()
        yield self._nothing_runs, self._patience_s
        if self._moving:
            self._ending.sends_callers_on = True
            # A caller that leaves lets go of the arguments that it has held for the actor.
            self._owner.references.after_borrows(self._send_callers_on)
        else:
            yield lambda: not self._ending.has_unsent_replies(), _FAREWELL_S
            if not self._may_return:
                self._host.call_later(SLOW_EXIT_S, self._hang_up)

    def leave_state(self, saved: SavedState | str, held: list[Entry]) -> Iterator[Pause]:
        """`saved` is the state, which needs `held`, or else why there is none."""
        request = KeepState(self._spec.id, self._incarnation, None)
        if isinstance(saved, str):
            request.why_not = saved
        else:
            request.state, self._ending.role = saved, Role.SAVED_ACTOR
            self._owner.remains.await_successor(self._spec.id, self._incarnation, held)
        answers: list[object] = []
        self._owner.head.request(request, answers.append)
        yield answers.__len__, None

    def give_up_state(self, why: str) -> Iterator[Pause]:
        """In place of being constructed. The head ends this process, which may be spoilt."""
        yield from self.leave_state(why, [])
        yield lambda: False, None

    def _send_callers_on(self) -> None:
        self._inbox.accept = lambda invocation: invocation.link.send(Leaving())
        for link in self._inbox.callers:
            link.send(Leaving())

    def _nothing_runs(self) -> bool:
        return not any(each.started_at for each in self._inbox.active.values())

    def _hang_up(self) -> None:
        """Calls that will never run fail now, and not when slow hooks are done."""
        for link in list(self._inbox.callers):
            if not (self._ending.is_planned and self._answers.held.get(link)):
                link.close()
