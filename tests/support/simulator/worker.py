"""The worker's side of the lease and actor protocols, as `TaskRunner` and `ActorRunner` have it.

Those two block real threads, so they cannot run here. A change to what they send belongs here too.
"""

from collections import deque
from functools import partial

from shoal.wire.messages import processes as wire
from shoal.wire.messages.calls import Leaving
from shoal.wire.routing import handles, routes
from shoal.worker.execution.inbox import Inbox, Invocation
from shoal.worker.execution.set_aside import SetAside
from shoal.worker.retrieval import Retrieval
from simulator.client import Client
from simulator.replies import ArgumentLost, Interrupted, Raised, Replies, load_arguments
from simulator.script import ActorExit, Script

_BRIEF_WAIT_S = 0.002
_FAREWELL_S = 2.0


class Worker(Client):
    is_worker = True

    def __init__(self, process, node, agent_link, setup, claim):
        super().__init__(process, node, agent_link, setup.job)
        self.gpu_ids = setup.gpu_ids
        self.inbox = inbox = Inbox(self.owner.tasks)
        self.replies = Replies(self, inbox)
        self.stash = []  # references that the actor keeps between calls
        self.has_lent = False  # the running task has lent its CPU at some time
        self.block = self._block
        self._claim = claim
        self._queue = deque()
        self._lease_id = self._hurried_lease_id = 0
        self._calls = {}
        self._aside = SetAside()
        self._patience_s = _FAREWELL_S
        self._spent = self._stopping = self._moving = self._exited = False
        inbox.accept, inbox.interrupt = self._queue.append, self._interrupt_task
        self.owner.routes.update(routes(inbox, self.replies, self))
        for order in (wire.EndLease, wire.Retire, wire.Construct):
            self.owner.routes[order] = lambda _link, message: self._queue.append(message)
        self.owner.on_link_closed += [inbox.on_closed, self.replies.on_closed]
        self._main = process.start_thread(self._run())

    def _run(self):
        queue = self._queue
        self.agent.send(wire.WorkerReady(self.process.id))
        while True:
            if not queue:
                yield from self._wait_for_work()
            elif type(item := queue.popleft()) is Invocation:
                yield from self._run_task(item)
            elif type(item) is wire.EndLease:
                self.inbox.ended_lease_id, self._lease_id = item.lease_id, 0
                self.agent.send(wire.LeaseDone(item.lease_id))
            elif type(item) is wire.Construct:
                yield from self._be_actor(item)
                self.agent.send(wire.TidyingUp())
                self.process.exit_soon("ended as an actor")
                return
            elif not item.forced and ((needed := self._is_needed()) or item.only_ask):
                self.agent.send(wire.Staying(needed, item.vacate))
            else:
                self.agent.send(wire.TidyingUp())
                self.process.exit_soon("retired")
                return
            self.process.flush()

    def _is_needed(self):
        self.sweep()
        return self.owner.is_needed or any(self.replies.held.values())

    # Tasks

    def _wait_for_work(self):
        def has_work_or_hurry():
            return self._queue or self._hurried_lease_id == self._lease_id

        if not self._lease_id:
            yield self._queue.__len__
            return
        linger_s = self.node.membership.settings.worker_lease_timeout_milliseconds / 1000
        hurried = self._hurried_lease_id == self._lease_id
        if hurried or not (yield from self.process.wait(has_work_or_hurry, linger_s)):
            self.agent.send(wire.Idle(self._lease_id))
            self._lease_id = 0

    def _run_task(self, invocation):
        inbox, spec, task_id = self.inbox, invocation.target.spec, invocation.call.task_id
        if self._spent or invocation.lease_id <= inbox.ended_lease_id or not self._claim():
            if inbox.active.get(task_id) is invocation:
                del inbox.active[task_id]
            return
        self._lease_id = invocation.lease_id
        if spec.max_calls:
            self._calls[spec.code_id] = self._calls.get(spec.code_id, 0) + 1
            if self._calls[spec.code_id] >= spec.max_calls:
                self._spent = True
                self.agent.send(wire.Spent())
        self.running, self.has_lent = invocation, False
        yield from self.replies.run(invocation, Script(self, spec.scope))
        self.running = None

    def _block(self, ready, timeout_s=None):
        wait = self.process.wait
        if self.running is None:
            return (yield from wait(ready, timeout_s))
        self.process.flush()
        if not self.owner.leasing.requests and (yield from wait(ready, _BRIEF_WAIT_S)):
            return True
        code_id, self.has_lent = self.running.target.spec.code_id, True
        try:
            self.agent.send(wire.Blocked(True, code_id))
            return (yield from wait(ready, timeout_s))
        finally:
            self.agent.send(wire.Blocked(False, code_id))

    def _interrupt_task(self, invocation):
        if self.replies.interruptible is invocation:
            self._main.interruption = Interrupted()

    @handles(wire.Hurry)
    def on_hurry(self, _link, message):
        self._hurried_lease_id = message.lease_id

    # As an actor

    def _be_actor(self, order):
        inbox, wait, calls = self.inbox, self.process.wait, deque()
        self.actor, arguments = order.spec, []
        inbox.accept, inbox.interrupt = calls.append, self._interrupt_call
        self.oracle.on_construct(self, order)
        try:
            yield from load_arguments(
                self, order.constructor.args, order.constructor.dependencies, arguments
            )
            yield from Script(self, order.spec.scope).construct(arguments)
        except Raised:
            self.oracle.actors[order.spec.id].may_die = True
            self.agent.send(wire.Constructed("it raised"))
            return
        yield lambda: not self.references.unanswered_borrows
        self.agent.send(wire.Constructed())
        for _ in range(order.spec.max_concurrency):
            self.process.start_thread(self._serve(calls))
        yield lambda: self._stopping
        self.agent.send(wire.TidyingUp())

        def nothing_runs():
            return not any(each.started_at for each in inbox.active.values())

        yield from wait(nothing_runs, None if self._moving else self._patience_s)
        if self._moving and not self._exited:
            process, owner = self.process, self.owner
            process.stop_listening()
            inbox.accept = lambda invocation: invocation.link.send(Leaving())
            for link in inbox.callers:
                link.send(Leaving())
            yield lambda: not inbox.callers and owner.peers.has_heard_on(process.links_of(owner))

    def _serve(self, calls):
        while True:
            yield lambda: calls and not self._stopping
            if (invocation := calls.popleft()).cancelled or self._holds_back(invocation):
                continue
            try:
                yield from self.replies.run(invocation, Script(self, self.actor.scope))
            except ArgumentLost as lost:
                self._set_aside(invocation, lost.args[0], calls)
            except ActorExit:
                self.agent.send(wire.ActorExiting())
                self._stopping = self._exited = True
                self.inbox.active.pop(invocation.call.task_id, None)

    def _holds_back(self, invocation):
        return self.actor.max_concurrency == 1 and self._aside.holds_back(invocation)

    def _set_aside(self, invocation, object_id, calls):
        def resume(_retrieval):
            invocation.call.dependencies = [
                (place, each, ref.entry.value if each == object_id else old)
                for place, each, old in invocation.call.dependencies
            ]
            calls.extendleft(reversed(self._aside.resume(invocation)))
            self.drop([ref])

        if invocation.cancelled:
            self.replies.cancelled(invocation)
            return
        self._aside.add(invocation)
        ref = self.import_ref(object_id)
        Retrieval(self.owner, self.store, [ref.entry], resume)

    def _interrupt_call(self, invocation):
        if not invocation.started_at:
            self.process.call_soon(partial(self.replies.cancelled, invocation))

    @handles(wire.EndActor)
    def on_end_actor(self, _link, message):
        self._stopping, self._moving = True, message.moving
        if message.orphaned:
            self._patience_s = 0
