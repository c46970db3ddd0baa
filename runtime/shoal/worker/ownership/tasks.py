"""The life of an owned task: arguments, results, retries, cancellation and running again."""

from __future__ import annotations

import pickle
from collections import deque
from functools import partial

from msgspec.structs import replace

from shoal.model import ids
from shoal.model.delays import Delays
from shoal.model.errors import (
    ObjectReconstructionFailedError,
    RayError,
    TaskCancelledError,
    as_value,
)
from shoal.model.ids import ObjectId
from shoal.model.settings import Settings
from shoal.model.specs import DYNAMIC, Dependency
from shoal.model.values import Failed, Stored, Value
from shoal.wire.host import Host, Link
from shoal.wire.messages.calls import (
    ArgsDone,
    Cancel,
    Fetched,
    Outcome,
    Reply,
    ResultsDone,
    Yielded,
)
from shoal.wire.routing import handles
from shoal.worker.ownership.copies import Copies
from shoal.worker.ownership.history import History
from shoal.worker.ownership.lineage import WAS_PUT, Lineage
from shoal.worker.ownership.overflow import Overflow
from shoal.worker.ownership.records import (
    FAILED,
    FINISHED,
    QUEUED,
    SENT,
    WAITING,
    Dependencies,
    Entry,
    Stream,
    Task,
)
from shoal.worker.ownership.references import References
from shoal.worker.ownership.unread_errors import CRASH_LOOP_ATTEMPTS, Unread, UnreadErrors

NONE = pickle.dumps(None, 5)


class Tasks:
    def __init__(
        self,
        host: Host,
        settings: Settings,
        references: References,
        copies: Copies,
        lineage: Lineage,
        overflow: Overflow,
        unread: UnreadErrors,
    ) -> None:
        self.pending: dict[ObjectId, Task] = {}
        self.history = History(settings.task_history_size)
        self._unread = unread
        self._host = host
        self._retry_delay_s = settings.task_retry_delay_ms / 1000
        self._references = references
        self._entries = references.entries
        self._copies = copies
        self._lineage = lineage
        self._overflow = overflow
        self._room_bytes = settings.task_rpc_inlined_bytes_limit
        self._count_that_fits = self._room_bytes // (settings.max_direct_call_object_size or 1)
        self._parked_args: dict[Link, dict[ObjectId, list[Entry]]] = {}

    # Starting

    def start(self, task: Task) -> bool:
        """Its entries are in the table already. Returns what `Route.add` does."""
        self.pending[task.id] = task
        if self.history.on_activity is not None:
            self.history.on_activity()
        if task.dependencies is None or self._resolve(task, task.dependencies, 0):
            return task.route.add(task)
        if task.state == WAITING:
            task.route.add(task)
        return False

    def _resolve(self, task: Task, dependencies: Dependencies, position: int) -> bool:
        """True if the task is ready now. Otherwise it is WAITING, or has FAILED."""
        task.state = WAITING
        if not position:
            for _, entry in dependencies:
                self._references.want(entry)
        # Go on from where the last look ended, then round again: a value can be lost meanwhile.
        for start in (position, 0) if position else (0,):
            for index in range(start, len(dependencies)):
                entry = dependencies[index][1]
                if entry.value is None:
                    again = partial(self._on_argument, task, dependencies, index)
                    self._references.watch(entry, again)
                    return False
        resolved: list[Dependency] = []
        for place, entry in dependencies:
            value = entry.value
            assert value is not None
            if type(value) is Failed:
                error = _inherited(value, entry.id, task)
                text = f"An argument could not be computed: the error is from {error.origin.hex()}."
                self.fail(task, error, text, self._unread.passed_on(entry))
                return False
            resolved.append((place, entry.id, value))
        if len(resolved) > self._count_that_fits and dependencies is task.dependencies:
            if (fitted := self._overflow.fit(dependencies, self._room_bytes)) is not dependencies:
                return self._resolve(task, fitted, 0)
        task.resolved = resolved
        task.state = QUEUED
        return True

    def _on_argument(self, task: Task, dependencies: Dependencies, position: int) -> None:
        if task.state == WAITING:
            task.delays = Delays(dependencies[position][1].id, self._host.wall_time())
            if self._resolve(task, dependencies, position):
                task.route.on_ready(task)

    # Answers

    @handles(Reply)
    def on_reply(self, link: Link, reply: Reply) -> None:
        task = self.pending.get(task_id := reply.task_id)
        if task is None or (line := task.line) is None or line.link is not link:
            return
        entry = self._entries.get(task_id)
        if task.attempt or (entry is not None and entry.lineage_count):
            self.on_outcome(link, Outcome(task_id, [reply.value], reply.started_at, reply.ended_at))
            return
        # The call path: a first attempt with a plain result, which needs no lineage.
        del self.pending[task_id]
        task.state = FINISHED
        if entry is not None and entry.value is None:
            entry.task = None
            self._references.resolve(entry, reply.value)
        self._record(task, link.peer, reply.started_at, reply.ended_at, "")
        line.on_answered(task, reply.ended_at - reply.started_at)
        if (holds := task.holds) is not None:
            task.holds = task.dependencies = task.resolved = None
            self._references.release(holds)

    @handles(Outcome)
    def on_outcome(self, link: Link, outcome: Outcome) -> None:
        task = self.pending.get(outcome.task_id)
        if task is None or (line := task.line) is None or line.link is not link:
            return
        task.line = None
        if outcome.keep_args and task.holds:
            held = self._references.acquire([entry.id for entry in task.holds])
            self._parked_args.setdefault(link, {}).setdefault(task.id, []).extend(held)
        self._record(task, link.peer, outcome.started_at, outcome.ended_at, outcome.error)
        if outcome.retry and task.retries_left and not task.cancelled:
            if task.callee.spec.num_returns != DYNAMIC:  # whose result only names its items
                for index, value in enumerate(outcome.values[:-1]):
                    self._accept(link, ids.result_id(task.id, index), None, value)
            self._accept(link, task.id, None, outcome.values[-1])
            line.on_answered(task, outcome.ended_at - outcome.started_at)
            self._run_again(task, charged=True, delay_s=self._retry_delay_s)
            return
        if outcome.error:
            self._accept_error(link, task, outcome)
        else:
            self._accept_results(link, task, outcome.values)
        line.on_answered(task, outcome.ended_at - outcome.started_at)
        self._end(task, FAILED if outcome.error else FINISHED, outcome.yielded)

    @handles(Fetched)
    def on_fetched(self, link: Link, message: Fetched) -> None:
        task = self.pending.get(message.task_id)
        if task is not None and task.line is not None and task.line.link is link:
            task.delays = replace(task.delays or Delays(), fetch_s=message.seconds)

    @handles(Yielded)
    def on_yielded(self, link: Link, item: Yielded) -> None:
        task = self.pending.get(item.task_id)
        if task is None or task.line is None or task.line.link is not link:
            return
        stream, object_id = task.stream, ids.result_id(task.id, item.index)
        assert stream is not None
        if type(item.value) is Stored:
            stream.last_stored = task.attempt, item.index
        if item.index == 1 and stream.consumed:
            stream.report(task)  # a new attempt starts from nothing
        if item.index > stream.received and stream.task is not None and not stream.abandoned:
            self._add_item(task, stream, item.index)
        self._accept(link, object_id, self._entries.get(object_id), item.value)

    def _add_item(self, task: Task, stream: Stream, index: int) -> None:
        object_id, stream.received = ids.result_id(task.id, index), index
        stream.items.append(self._item_entry(task, object_id))
        stream.notify()

    def _item_entry(self, task: Task, object_id: ObjectId) -> Entry:
        """With a count for the caller. It is there already only if it was foreseen."""
        if (entry := self._entries.get(object_id)) is not None:
            self._references.retain(entry)
        else:
            task.outputs += 1
            entry = self._entries[object_id] = Entry(object_id, task)
        return entry

    def foresee(self, stream: Stream, position: int) -> Entry:
        """The entry of an item that is not taken yet, with a count. It need not have come.

        If it never comes, it gets the task's error, or one that says so.
        """
        if position < len(stream.items):
            entry = stream.items[position]
        elif stream.task is not None:
            index = stream.received + 1 + position - len(stream.items)
            stream.foreseen = max(stream.foreseen, index)
            return self._item_entry(stream.task, ids.result_id(stream.task.id, index))
        elif type(stream.completion.value) is Failed:
            entry = stream.completion
        else:
            raise IndexError("The generator has ended without yielding that many items.")
        self._references.retain(entry)
        return entry

    @handles(ArgsDone)
    def on_args_done(self, link: Link, message: ArgsDone) -> None:
        self._references.release(self._parked_args.get(link, {}).pop(message.task_id, ()))

    def may_yet_name(self, key: bytes) -> bool:
        """Whether an answer that is still to come may name this stored result."""
        object_id = ids.object_of_key(key)
        if (task := self.pending.get(ids.task_of(object_id))) is None or task.state != SENT:
            return False
        if task.stream is None or not (index := ids.index_of(object_id)):
            return True
        return (ids.attempt_of_key(key), index) > task.stream.last_stored

    def has_unfinished(self) -> bool:
        """Counts a task whose worker has yet to borrow what it was given."""
        return bool(self.pending) or any(self._parked_args.values())

    def parked_args(self) -> list[Entry]:
        parked = self._parked_args.values()
        return [entry for by_task in parked for held in by_task.values() for entry in held]

    def on_closed(self, link: Link) -> None:
        for held in self._parked_args.pop(link, {}).values():
            self._references.release(held)

    def _take(self, entry: Entry | None, value: Value) -> None:
        if entry is not None and entry.value is None and entry.count:
            self._fill(entry, value)
        elif type(value) is Stored:
            self._copies.discard(value)

    def _accept(self, link: Link, object_id: ObjectId, entry: Entry | None, value: Value) -> None:
        self._take(entry, value)
        if not isinstance(value, bytes) and value.refs:
            self._references.after_borrows(partial(link.send, ResultsDone(object_id)))

    def _accept_results(self, link: Link, task: Task, values: list[Value]) -> None:
        if values and task.callee.spec.num_returns == DYNAMIC:
            # The worker holds nothing for it, and would take a `ResultsDone` for its error's.
            self._take(self._entries.get(task.id), values[0])
            return
        for index, value in enumerate(values):
            object_id = ids.result_id(task.id, index)
            self._accept(link, object_id, self._entries.get(object_id), value)

    def _accept_error(self, link: Link, task: Task, outcome: Outcome) -> None:
        """The error follows the results that a generator had made, and stands for the rest."""
        *made, error = outcome.values
        assert isinstance(error, Failed)
        if made and (stream := task.stream) is not None:
            if stream.task is not None and outcome.yielded == stream.received:
                self._add_item(task, stream, outcome.yielded + 1)
            else:  # an earlier attempt has filled the place that the error would take
                made = []
        self._accept_results(link, task, made)
        self._fill_with_error(task, error, Unread())
        self._accept(link, task.id, None, error)

    def _fill_with_error(self, task: Task, error: Failed, unread: Unread) -> None:
        results = self._unfilled(task)
        if task.error_is_known:
            self._unread.settle(unread)
        if not task.is_rebuild:  # no one asked for that run
            self._unread.add(unread, task.callee.spec.name, error, results)
        for entry in results:
            self._fill(entry, error)

    def _fill(self, entry: Entry, value: Value) -> None:
        if not isinstance(value, bytes) and value.refs:
            # Added to and never replaced: a borrower may still be reading an earlier attempt's.
            inner = self._references.acquire(value.refs, for_others=True)
            entry.contained = [*(entry.contained or ()), *inner]
        if type(value) is Stored:
            value = self._copies.track(entry, value)
        elif not entry.lineage_count:
            self._lineage.detach(entry)
        self._references.resolve(entry, value)

    def _unfilled(self, task: Task) -> list[Entry]:
        stream = task.stream
        count = task.callee.spec.num_returns
        if stream is not None:
            count = max(stream.received, stream.foreseen) + 1
        entries = (self._entries.get(ids.result_id(task.id, index)) for index in range(count))
        return [entry for entry in entries if entry and entry.value is None and entry.count]

    def _record(self, task: Task, worker: bytes, started: float, ended: float, error: str) -> None:
        spec = task.callee.spec
        if spec.record:
            actor_id = None if spec.code_id else task.route.id  # type: ignore[attr-defined]
            attempt = (
                task.id, spec, task.attempt, task.parent, actor_id, worker,
                task.submitted_at, started, ended, error, task.delays,
            )  # fmt: skip
            history = self.history
            if history.on_activity is not None:
                history.on_activity()
            if error:
                history.add_failure(attempt)
            else:
                history.successes.append(attempt)
                history.uncounted.append(spec)

    # Ending

    def fail(
        self, task: Task, error: Failed | RayError, text: str = "", unread: Unread | None = None
    ) -> None:
        """End an unfinished task for good. If it was sent, its line has let go of it.

        `unread` is given for an error that other tasks share.
        """
        if isinstance(error, RayError):
            error, text = as_value(error), f"{type(error).__name__}: {error}"
        self._record_failure(task, text)
        self._fill_with_error(task, error, unread or Unread())
        was_sent = task.state == SENT
        self._end(task, FAILED, 0)
        if not was_sent:
            task.route.on_withdrawn(task)

    def retry_or_fail(
        self, task: Task, error: RayError, charged: bool = True, delay_s: float = 0.0
    ) -> None:
        """The task may have started, and its worker is gone."""
        if task.cancelled:
            self.fail(task, _cancelled(task))
        elif not task.retries_left:
            self.fail(task, error)
        else:
            self._record_crash(task, f"{type(error).__name__}: {error}")
            self._run_again(task, charged, max(delay_s, self._retry_delay_s))

    def next_attempt(self, task: Task, charged: bool, error: str = "") -> None:
        """For a route that puts the task back in line by itself."""
        if error:
            self._record_crash(task, error)
        self._copies.on_attempt_ended(task.id)
        task.line = task.delays = None
        task.attempt += 1
        if charged and task.retries_left > 0:
            task.retries_left -= 1

    def _record_crash(self, task: Task, text: str) -> None:
        self._record_failure(task, text)
        if task.retries_left < 0 and task.attempt + 1 >= CRASH_LOOP_ATTEMPTS:
            self._unread.on_crash_loop(task.callee.spec.name, text)

    def _record_failure(self, task: Task, text: str) -> None:
        link = task.line.link if task.line else None
        self._record(task, link.peer if link else b"", 0.0, self._host.wall_time(), text)

    def _run_again(self, task: Task, charged: bool, delay_s: float) -> None:
        self.next_attempt(task, charged)
        task.state = WAITING
        self.pending[task.id] = task
        task.route.add(task)  # so that its actor lives through the pause
        restart = partial(self._restart, task, task.attempt)
        if delay_s:
            self._host.call_later(delay_s, restart)
        else:
            self._host.call_soon(restart)

    def _restart(self, task: Task, attempt: int) -> None:
        if task.state == WAITING and task.attempt == attempt:
            task.state = QUEUED
            self.start(task)

    def _end(self, task: Task, state: str, yielded: int) -> None:
        del self.pending[task.id]
        task.state, task.line, task.resolved = state, None, None
        self._copies.on_attempt_ended(task.id)
        stream = task.stream
        if stream is not None:
            stream.task = None
            stream.notify()
            stream.lift_backpressure()  # for any later attempt
            if task.callee.spec.num_returns == DYNAMIC:
                self.abandon(stream)  # its result holds the items now
        self._lineage.keep(task)
        holds, task.holds = task.holds, None
        if stream is not None:
            for entry in self._unfilled(task):  # lost after this attempt had yielded them
                if ids.index_of(entry.id) > max(stream.received, yielded):
                    self._give_up(entry, "it was never made", "Its generator yielded fewer items")
                elif ids.index_of(entry.id) > yielded:
                    self._give_up(entry, "it was lost", "its generator now yields fewer items")
                else:
                    self.rebuild(entry, "it was lost while its generator ran")
        if holds:
            self._references.release(holds)

    def abandon(self, stream: Stream) -> None:
        """No one will take the remaining items. The generator runs on to its end."""
        stream.abandoned = True
        stream.lift_backpressure()
        items, stream.items = stream.items, deque()
        self._references.release(items)

    # Lost objects

    def rebuild(self, entry: Entry, reason: str) -> None:
        """The entry is referenced and has no value: run its task again, or give it an error."""
        task = entry.task
        if entry.value is not None or not entry.count:
            return
        if task is None:
            self._give_up(entry, reason, WAS_PUT)
        elif task.id in self.pending:
            if task.stream is not None and task.state == SENT:
                task.stream.lift_backpressure()  # it has to end before it can run again
        elif task.lineage is None:
            self._give_up(entry, reason, task.unrecoverable)
        else:
            self._lineage.reopen(task)
            for argument in task.holds or ():
                if argument.freed and argument.task is not None:
                    argument.freed, argument.value = False, None
                    self._host.call_soon(partial(self.rebuild, argument, "it was freed"))
            task.submitted_at, task.is_rebuild = self._host.wall_time(), True
            self._run_again(task, charged=True, delay_s=0.0)

    def _give_up(self, entry: Entry, reason: str, why_not: str) -> None:
        text = f"Object {entry.id.hex()} is lost ({reason}) and cannot be rebuilt. {why_not}."
        self._fill(entry, as_value(ObjectReconstructionFailedError(text, entry.id.hex())))

    # Cancelling

    def cancel(self, task_id: ObjectId, force: bool, recursive: bool, spare: bool = False) -> None:
        """With `spare`, a worker that is ended by force first hands over what others need of it."""
        if (task := self.pending.get(task_id)) is None:
            return
        task.cancelled = True
        if task.state != SENT:
            self.fail(task, _cancelled(task))
        elif (line := task.line) is not None:
            if line.link is not None:
                line.link.send(Cancel(task.id, recursive))
            line.interrupt(task, force, spare)

    def cancel_children(self, parent: ObjectId) -> None:
        for task in [task for task in self.pending.values() if task.parent == parent]:
            self.cancel(task.id, force=False, recursive=True)

    def take_back(self, task: Task) -> bool:
        """The task was sent and never started. False if it was cancelled meanwhile."""
        if task.cancelled:
            self.fail(task, _cancelled(task))
            return False
        task.state, task.line = QUEUED, None
        return True


def _cancelled(task: Task) -> TaskCancelledError:
    return TaskCancelledError(f"Task {task.callee.spec.name} ({task.id.hex()}) was cancelled.")


def _inherited(error: Failed, argument: ObjectId, task: Task) -> Failed:
    if error.origin:
        return error
    dependent = "" if error.from_task else error.dependent or task.callee.spec.name
    return Failed(error.data, error.refs, error.from_task, dependent, ids.task_of(argument))
