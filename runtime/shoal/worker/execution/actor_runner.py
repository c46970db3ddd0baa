"""A worker that has become an actor. `ActorQueue` decides, and this has the threads."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from shoal.model.specs import SYSTEM_GROUP
from shoal.wire.messages.processes import Constructed
from shoal.worker.execution.actor_exits import ActorExits
from shoal.worker.execution.actor_instance import ActorInstance
from shoal.worker.execution.actor_queue import ActorQueue, Lane
from shoal.worker.execution.arguments import Arguments
from shoal.worker.execution.context import Execution, running_variable
from shoal.worker.execution.ending import Ending
from shoal.worker.execution.inbox import Invocation
from shoal.worker.execution.invoker import Invoker
from shoal.worker.execution.thread_lane import ThreadLane
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.reading import entry_of

if TYPE_CHECKING:
    from shoal.worker.execution.async_lane import AsyncLane

_FOREVER_S = 3600.0


class ActorRunner:
    def __init__(
        self,
        poller: LeaderFollowers,
        execution: Execution,
        ending: Ending,
        queue: ActorQueue,
        invoker: Invoker,
        instance: ActorInstance,
        exits: ActorExits,
        new_async_lane: Callable[[int], AsyncLane],
    ) -> None:
        # With `begin`, what an `AsyncLane` asks of its actor.
        self.resolve, self.on_system_exit = instance.resolve, exits.on_system_exit
        self._poller = poller
        self._execution = execution
        self._ending = ending
        self._queue = queue
        self._invoker = invoker
        self._instance = instance
        self._exits = exits
        self._new_async_lane = new_async_lane

    def run(self, tell_agent: Callable[[Constructed], object]) -> None:
        instance, exits = self._instance, self._exits
        exits.handle_signals()
        error = instance.construct(self._new_async_lane)
        if instance.lost_state:
            exits.sit_out(exits.actor_ending.give_up_state(instance.lost_state))
        tell_agent(Constructed(error, "" if error else instance.label()))
        if not error:
            try:
                self._serve()
            except SystemExit as request:  # from a signal's handler, between calls
                exits.on_system_exit(None, request)
            if self._poller.running:  # a forked child that exits is not the actor
                exits.sit_out(exits.actor_ending.wind_down())
                if not (exits.actor_ending.wants_state and self._save()):
                    instance.let_go()
            if exits.request is not None:
                raise exits.request

    def _save(self) -> bool:
        """If so, the actor goes on elsewhere, and its hooks must not undo what it has."""
        saved, refs = self._instance.save(self._exits.actor_ending.rest_s)
        self._exits.sit_out(self._exits.actor_ending.leave_state(saved, list(map(entry_of, refs))))
        return not isinstance(saved, str)

    def _serve(self) -> None:
        poller, execution, ending = self._poller, self._execution, self._ending
        calls, begin = self._queue.main, self._queue.begin
        run, lock = self._invoker.run, poller.lock

        def has_work() -> object:
            return calls or ending.is_decided

        while poller.running and not ending.is_decided:
            if not calls:
                poller.wait(has_work, None, _FOREVER_S)
                continue
            with lock:
                if not begin(invocation := calls.popleft()):
                    continue
            execution.running = invocation
            try:
                run(invocation)
            except SystemExit as request:
                self.on_system_exit(invocation, request)
            execution.running = None

    def _run_on_thread(self, invocation: Invocation) -> None:
        with self._poller.lock:
            if not self._queue.begin(invocation):
                return
        running_variable.set(invocation)
        try:
            self._invoker.run(invocation)
        except SystemExit as request:
            self.on_system_exit(invocation, request)
        running_variable.set(None)

    def begin(self, invocation: Invocation) -> bool:
        with self._poller.lock:
            return self._queue.begin(invocation)

    def open_lane(self, group: str, limit: int) -> Lane:
        assert self._execution.actor is not None
        if not self._execution.actor.is_async or group == SYSTEM_GROUP:
            return ThreadLane(limit, self._run_on_thread).put
        if not group and self._instance.lane is not None:
            return self._instance.lane.put
        self._instance.other_lanes.append(lane := self._new_async_lane(limit))
        return lane.put


def set_aside(
    poller: LeaderFollowers,
    queue: ActorQueue,
    arguments: Arguments,
    invocation: Invocation,
    object_id: bytes,
) -> None:
    """A call whose argument is lost waits off its thread until that is rebuilt."""
    with poller.lock:
        if queue.set_aside(invocation):
            arguments.when_rebuilt(object_id, partial(queue.resume, invocation, object_id))
        else:
            poller.tend()
