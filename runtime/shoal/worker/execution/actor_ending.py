"""How an actor stops taking calls, and parts from its callers. Pure logic."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Protocol

from shoal.model.settings import ACTOR_EXIT_GRACE_S, SLOW_EXIT_S
from shoal.model.specs import ActorSpec
from shoal.wire.host import Host, Link, Receiver
from shoal.wire.messages.calls import Leaving
from shoal.wire.messages.processes import ActorExiting, EndActor
from shoal.wire.routing import handles
from shoal.worker.execution.ending import Ending
from shoal.worker.execution.inbox import Inbox, Invocation
from shoal.worker.ownership.owner import Owner

_FAREWELL_S = 2.0
# An orphan goes on this long with the calls that it has. Its program is waiting to exit.
_LAST_CALLS_S = 1.0
_LAST_CALLS_UNHOOKED_S = 0.1
_IDLE_LOOK_S = 0.005

# A condition to wait for, and for at most how many seconds.
Pause = tuple[Callable[[], object], float | None]


class ListeningHost(Host, Protocol):
    def stop_listening(self) -> None: ...

    def links_of(self, receiver: Receiver) -> Iterable[Link]: ...


class RunningActor(Protocol):
    def has_exit_hook(self) -> bool: ...

    def interrupt_main_thread(self) -> None:
        """A call that is running there should exit."""


class ActorEnding:
    def __init__(
        self,
        host: ListeningHost,
        agent: Link,
        owner: Owner,
        inbox: Inbox,
        ending: Ending,
        spec: ActorSpec,
        actor: RunningActor,
    ) -> None:
        self._host = host
        self._agent = agent
        self._owner = owner
        self._inbox = inbox
        self._ending = ending
        self._actor = actor
        self._moving = self._has_exited = False
        self._may_return = bool(spec.max_restarts)
        self._patience_s = _FAREWELL_S  # for calls that are running as it ends

    def on_exit_actor(self) -> None:
        self._agent.send(ActorExiting())
        self._ending.decide(by_plan=True)
        self._patience_s, self._may_return = ACTOR_EXIT_GRACE_S - 2 * _FAREWELL_S, False

    def on_system_exit(self, invocation: Invocation | None, last_words: str) -> None:
        """Its caller gets no answer, and learns of the actor's end."""
        self._ending.announce(last_words)
        self._has_exited = True
        if invocation is not None:
            self._inbox.discard(invocation)

    @handles(EndActor)
    def on_end(self, _link: Link, message: EndActor) -> None:
        if message.orphaned and not self._ending.is_decided:
            last_calls_s = _LAST_CALLS_S if self._actor.has_exit_hook() else _LAST_CALLS_UNHOOKED_S
            self._stop_by(self._host.now() + last_calls_s)
        else:
            self._moving = message.moving
            self._ending.decide(by_plan=True)

    def _stop_by(self, deadline: float) -> None:
        """As soon as it has no call left. One that still runs then is interrupted, if it can be."""
        if self._ending.is_decided:
            return
        if self._inbox.active and self._host.now() < deadline:
            self._host.call_later(_IDLE_LOOK_S, partial(self._stop_by, deadline))
            return
        self._patience_s = 0.0
        self._ending.decide(by_plan=False)
        if self._inbox.active:
            self._actor.interrupt_main_thread()

    def wind_down(self) -> Iterator[Pause]:
        """Once the end is decided. The main thread sits out each pause, and then runs the hooks."""
        host, inbox = self._host, self._inbox
        self._ending.announce()
        yield self._nothing_runs, None if self._moving else self._patience_s
        if self._moving and not self._has_exited:  # a call that exited had started, unanswered
            host.stop_listening()
            inbox.accept = lambda invocation: invocation.link.send(Leaving())
            for link in inbox.callers:
                link.send(Leaving())
            # No limit but the drain's: a busy caller that missed this would lose its calls.
            yield self._callers_have_left, None
        else:
            yield lambda: not self._ending.has_unsent_replies(), _FAREWELL_S
            if not self._may_return:
                host.call_later(SLOW_EXIT_S, self._hang_up)

    def _nothing_runs(self) -> bool:
        return not any(each.started_at for each in self._inbox.active.values())

    def _callers_have_left(self) -> bool:
        owner = self._owner
        return not self._inbox.callers and owner.peers.has_heard_on(self._host.links_of(owner))

    def _hang_up(self) -> None:
        """Calls that will never run fail now, and not when slow hooks are done."""
        for link in list(self._inbox.callers):
            link.close()
