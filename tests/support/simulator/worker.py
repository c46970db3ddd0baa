"""A worker's threads, as generators. The classes that the real threads ask decide here too."""

from collections import deque
from copy import deepcopy
from functools import partial

from shoal.model.specs import SavedState
from shoal.model.values import Failed, Inline
from shoal.wire.messages.hand_over import HandOverNow
from shoal.wire.messages.processes import (
    Construct,
    Constructed,
    EndLease,
    Notice,
    Retire,
    WorkerReady,
)
from shoal.wire.routing import routes
from shoal.worker.execution.actor_ending import ActorEnding
from shoal.worker.execution.actor_queue import ActorQueue
from shoal.worker.execution.answers import Answers
from shoal.worker.execution.departure import Departure
from shoal.worker.execution.ending import Ending
from shoal.worker.execution.inbox import Inbox
from shoal.worker.execution.worker_lease import WorkerLease
from shoal.worker.ownership.records import CARRIED
from shoal.worker.retrieval import Retrieval
from shoal.worker.succession.heir import Heir
from simulator.client import LARGE, TINY, Client, Ref
from simulator.invoker import ArgumentLost, Interrupted, Invoker, Raised, load_arguments
from simulator.script import ActorExit, Script


class Dismissed(Exception):
    """The signal that ends an orphan's last call."""


class Memory:
    """With its stash, an actor's state."""

    def __init__(self):
        self.calls_run = 0
        self.tokens = []
        self.pickles = []  # ids


class _Program:
    def __init__(self, worker):
        self._worker = worker

    def pinned(self):
        return [ref.entry for ref in self._worker.pinned.values()]

    def let_go(self):
        worker = self._worker
        worker.drop_stash()
        worker.drop(list(worker.pinned.values()))
        worker.pinned.clear()
        code_ids = list(worker.captures)
        for functions in (worker.captures, worker.loaded):
            while functions:
                worker.drop(functions.popitem()[1])
        worker.sweep()
        return code_ids


class Worker(Client):
    is_worker = True

    def __init__(self, process, node, agent_link, setup, claim):
        super().__init__(process, node, agent_link, setup.job)
        owner, settings = self.owner, node.membership.settings
        self.gpu_ids = setup.gpu_ids
        self.inbox = inbox = Inbox(owner.tasks)
        self.answers = answers = Answers(process, inbox, owner.references)
        self.heir = heir = Heir(owner, lambda: self.ending.is_decided, self._equip)
        self.ending = Ending(agent_link, owner, heir, inbox, answers, self.pinned, self.sweep)
        self.departure = Departure(
            process, agent_link, owner, heir, inbox, self.ending, _Program(self)
        )
        self.is_hurried = self.is_in_time = False
        self.memory = Memory()
        self.loaded = {}  # what the functions that it has cached capture
        self.has_worked = False
        self.stash = []  # references that the actor keeps between calls
        self.has_lent = False  # the running task has lent its CPU at some time
        self._lease = WorkerLease(settings, inbox, owner.leasing.requests, claim, agent_link.send)
        self._invoker = Invoker(self, answers)
        self._is_in_a_call = False  # an actor's main thread
        inbox.accept, inbox.interrupt = self._lease.queue.append, self._interrupt_task
        owner.settle_on(node.id)
        owner.routes.update(routes(inbox, answers, self._lease, heir, self.departure))
        owner.routes[HandOverNow] = self._on_hand_over_now
        owner.on_link_closed += [inbox.on_closed, answers.on_closed]
        self._main = process.start_thread(self._live())

    def _live(self):
        self.agent.send(WorkerReady(self.process.id))
        if (order := (yield from self._serve_tasks())) is not None:
            yield from self._be_actor(order)
        self.ending.announce()
        if self.ending.is_planned:
            yield from self._depart(self._main)
        self.oracle.on_ending(self)
        self.process.exit_soon("retired" if order is None else "ended as an actor")

    def owners(self):
        return [self.owner, *self.heir.owners()]

    def is_in_use(self):
        return bool(self.actor or self.heir.estates or self.references.lent)

    def has_left_its_tasks(self):
        return self.ending.is_decided and (self.actor is not None or self.is_hurried)

    def is_seeking_a_lull(self):
        return self._calls.lull is not None

    def load_function(self, target):
        """Returns what it captures, which is held until the function is forgotten."""
        code_id = target.spec.code_id
        if type(target.code) is not Inline:
            return []
        self.inbox.functions[code_id] = None
        if code_id not in self.loaded:
            self.loaded[code_id] = self.load(target.code)[1]
            self.process.call_later(0.2, partial(self._collect_function, code_id))
        return [self.copy(ref) for ref in self.loaded[code_id]]

    def _collect_function(self, code_id):
        """No `Forget` comes once a link has broken, and a real worker keeps it until it ends."""
        refs = self.loaded.get(code_id, ())
        is_cut_off = self.oracle.happened["reset"] or any(r.entry.kind == CARRIED for r in refs)
        if refs and code_id in self.inbox.functions and not is_cut_off:
            self.process.call_later(0.2, partial(self._collect_function, code_id))
        else:
            self.drop(self.loaded.pop(code_id, []))

    def _equip(self, estate):
        estate.routes[Notice] = lambda _link, _notice: None
        estate.on_link_closed.append(self.note_reset)
        self.has_worked = True
        self.oracle.on_inherited(self, estate)

    def _depart(self, thread):
        self.process.stop_other_threads(thread)
        self.sweep()
        yield from self._sit_out(self.departure.steps())

    def _sit_out(self, pauses):
        for pause in pauses:
            self.process.flush()
            yield from self.process.wait(*pause)

    def _on_hand_over_now(self, _link, _message):
        def depart():
            if not self.departure.has_begun:
                if self.ending.is_planned:
                    yield from self._depart(thread)
                    self.is_in_time = not (
                        self.ending.owes_callers() or self.ending.has_left_callers
                    )
                    self.oracle.on_ending(self)
                self.process.exit_soon("ran out of time")

        self.is_hurried = True
        self.oracle.on_hurried(self)
        self.departure.hurry()
        thread = self.process.start_thread(depart())

    # Tasks

    def _serve_tasks(self):
        lease, queue = self._lease, self._lease.queue
        while True:
            if not queue and not lease.id:
                yield queue.__len__
            elif not queue:
                yield from self.process.wait(lease.has_work_or_hurry, lease.linger_s)
                if not queue:
                    lease.go_idle()
            elif type(item := queue.popleft()) is Construct:
                return item
            elif type(item) is EndLease:
                lease.end(item)
            elif type(item) is Retire:
                if (staying := self.ending.consider(item)) is None:
                    return None
                self.agent.send(staying)
            elif not lease.begin(item):
                self.inbox.discard(item)
            else:
                item.started_at = self.process.wall_time()
                self.running, self.has_lent = item, False
                yield from self._invoker.run(item, Script(self, item.target.spec.scope))
                self.running = None
            self.process.flush()

    def block(self, ready, timeout_s=None):
        wait, lease = self.process.wait, self._lease
        if self.running is None:
            return (yield from wait(ready, timeout_s))
        self.process.flush()
        if (brief_s := lease.brief_wait_s()) and (yield from wait(ready, brief_s)):
            return True
        code_id, self.has_lent = self.running.target.spec.code_id, True
        try:
            lease.count_blocked(+1, code_id)
            return (yield from wait(ready, timeout_s))
        finally:
            lease.count_blocked(-1, code_id)

    def _interrupt_task(self, invocation):
        if self._invoker.interruptible is invocation:
            self._main.interruption = Interrupted()

    # As an actor

    def _be_actor(self, order):
        process, inbox, spec, constructor = self.process, self.inbox, order.spec, order.constructor
        self.actor, arguments = spec, []
        self._calls = calls = ActorQueue(process, spec, self.answers, self.ending, self._open_lane)
        self._actor_ending = ActorEnding(
            process, self.agent, self.owner, inbox, self.answers, calls, self.ending, order, self
        )
        inbox.accept, inbox.interrupt = calls.put, calls.interrupt
        self.owner.routes.update(routes(self._actor_ending))
        self.oracle.on_construct(self, order)
        try:
            yield from load_arguments(self, constructor.args, constructor.dependencies, arguments)
            yield from Script(self, spec.scope).construct(arguments)
        except Raised:
            self.oracle.on_actor_killed(spec.id, restart=False)
            self.agent.send(Constructed("it raised"))
            return
        lost_state = "" if order.state is None else (yield from self._restore(order.state))
        if lost_state:
            yield from self._sit_out(self._actor_ending.give_up_state(lost_state))
        yield lambda: not self.references.unanswered_borrows
        self.agent.send(Constructed())
        while not self.ending.is_decided:
            if not calls.main:
                yield lambda: calls.main or self.ending.is_decided
            else:
                self._is_in_a_call = True
                yield from self._run_call(calls.main.popleft())
                self._is_in_a_call = False
                process.flush()
        yield from self._sit_out(self._actor_ending.wind_down())
        if self._actor_ending.wants_state:
            yield from self._save()
        else:
            self.drop_stash()

    def drop_stash(self):
        self.drop(self.stash)
        self.stash.clear()

    def _save(self):
        """The fences come first among its references."""
        fences = self.owner.remains.fences(self.owner.new_id)
        refs = [*map(Ref, fences.values()), *self.stash]
        size = self.process.world.rng.choice([TINY, LARGE])
        number = self.oracle.on_saved(self, (deepcopy(self.memory), list(fences)))
        if refs or size != TINY:
            held = [(yield from self.put(number, refs, max(size, LARGE)))]
            saved = SavedState(object_id=held[0].id)
        else:
            held, saved = [], SavedState(self.serialize(number, [], TINY)[0])
        pauses = self._actor_ending.leave_state(saved, [ref.entry for ref in held])
        try:
            yield from self._sit_out(pauses)
        finally:
            self.drop([*held, *refs[: len(fences)]])

    def _restore(self, saved):
        if not saved.object_id:
            result = self.load(saved.data)
        else:
            ref = self.import_ref(saved.object_id)
            try:
                result = yield from self.get(ref)
            finally:
                self.drop([ref])
        if type(result) is Failed:
            return "it is lost"
        number, refs = result
        self.memory, fenced = deepcopy(self.oracle.on_restored(self, number))
        self.oracle.seen["fence"] += len(fenced)
        for actor_id, fence in zip(fenced, refs, strict=False):
            self.owner.actors.channel(actor_id, in_order=True).wait_for(fence.entry)
        Script(self, self.actor.scope).keep(refs[len(fenced) :])
        self.drop(refs[len(fenced) :])
        return ""

    def _open_lane(self, _group, limit):
        def work():
            while True:
                yield calls.__len__
                yield from self._run_call(calls.popleft())

        calls = deque()
        for _ in range(limit):
            self.process.start_thread(work())
        return calls.append

    def _run_call(self, invocation):
        if not self._calls.begin(invocation):
            return
        self.oracle.on_actor_call(self)
        self.memory.calls_run += 1
        try:
            yield from self._invoker.run(invocation, Script(self, self.actor.scope))
        except ArgumentLost as lost:
            if self._calls.set_aside(invocation):
                self._when_rebuilt(*lost.args, partial(self._calls.resume, invocation, *lost.args))
        except (ActorExit, Dismissed) as request:
            if type(request) is ActorExit:
                self._actor_ending.on_exit_actor()
            self._actor_ending.on_system_exit(invocation, "")

    def _when_rebuilt(self, object_id, callback):
        def on_done(_retrieval):
            callback(ref.entry.value)
            self.drop([ref])

        ref = self.import_ref(object_id)
        Retrieval(self.owner, self.store, [ref.entry], on_done)

    def has_exit_hook(self):
        return self.process.world.rng.random() < 0.5

    def interrupt_main_thread(self):
        if self._is_in_a_call:
            self._main.interruption = Dismissed()
