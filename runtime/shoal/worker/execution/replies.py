"""Answering a call. Each answer is written before the next call starts."""

from __future__ import annotations

import pickle
import select
from collections.abc import Iterable, Sequence
from functools import partial
from pickle import dumps
from time import time
from types import GeneratorType
from typing import TYPE_CHECKING, Any

from shoal.model import ids
from shoal.model.errors import TaskCancelledError, as_value
from shoal.model.ids import ObjectId
from shoal.model.settings import ALWAYS_INLINE_BYTES
from shoal.model.specs import DYNAMIC
from shoal.model.values import Inline, Stored, Value
from shoal.wire.host import Link
from shoal.wire.messages.calls import ArgsDone, Outcome, Reply, ResultsDone, Yielded
from shoal.wire.routing import handles
from shoal.worker.execution.inbox import Inbox, Invocation
from shoal.worker.generator import DynamicObjectRefGenerator
from shoal.worker.interrupts import uninterrupted
from shoal.worker.ownership.tasks import NONE
from shoal.worker.remote_errors import describe, pack_error, root_cause
from shoal.worker.serialization import serialize

if TYPE_CHECKING:
    from shoal.worker.core import Core

_SCALARS = frozenset({type(None), bool, int, float})
# How long a caller may take to make room for an answer, before the worker goes on without it.
_SLOW_READER_S = 0.05
_ERROR_TEXT_CHARS = 4000


class _DynamicResult:
    def __init__(self, item_ids: list[ObjectId]) -> None:
        self.item_ids = item_ids

    def __reduce__(self) -> tuple[Any, ...]:
        return DynamicObjectRefGenerator, (self.item_ids,)


def _dynamic_result(task_id: ObjectId, count: int) -> Inline:
    items = [ids.result_id(task_id, index + 1) for index in range(count)]
    return Inline(dumps(_DynamicResult(items), 5), items)


class Replies:
    def __init__(self, core: Core, inbox: Inbox) -> None:
        # References inside results, held until their caller has borrowed them.
        self.held: dict[Link, dict[ObjectId, list[object]]] = {}
        self._core = core
        self._lock = core.poller.lock
        self._tend = core.poller.tend
        self._active = inbox.active
        self._borrows = core.owner.references.unanswered_borrows
        self._inline_bytes = core.membership.settings.max_direct_call_object_size
        self._room_bytes = core.membership.settings.task_rpc_inlined_bytes_limit
        self._slow_readers: set[Link] = set()

    def succeed(self, invocation: Invocation, result: Any) -> None:
        """Raises, with nothing sent, if the result is not what `num_returns` promised."""
        count = invocation.target.spec.num_returns
        task_id = invocation.call.task_id
        values: list[Value]
        if count == 1 and type(result) is not GeneratorType:
            if type(result) not in _SCALARS or len(data := dumps(result, 5)) > self._inline_bytes:
                value = self._to_value(invocation, task_id, result, self._inline_bytes)
            else:
                value = data
            if type(value) is bytes and not self._borrows:
                self._send(invocation, Reply(task_id, value, invocation.started_at, time()))
                return
            values = [value]
        elif count == DYNAMIC:
            values = [_dynamic_result(task_id, invocation.yielded)]
        elif count < 0:
            values = [NONE]
        else:
            values = []
            try:
                if count:
                    self._add_values(invocation, result, values)
            except Exception as error:
                if type(result) is not GeneratorType or len(values) == count:
                    raise
                self.fail(invocation, error, values)
                return
        self._send_outcome(invocation, Outcome(task_id, values, invocation.started_at, time()))

    def _add_values(
        self, invocation: Invocation, results: Iterable[Any], values: list[Value]
    ) -> None:
        spec, task_id = invocation.target.spec, invocation.call.task_id
        room_bytes = self._room_bytes
        for index, result in enumerate(results):
            if index == spec.num_returns:
                raise ValueError(f"{spec.name} gave more values than its num_returns={index}.")
            inline_bytes = min(self._inline_bytes, max(room_bytes, ALWAYS_INLINE_BYTES))
            value = self._to_value(invocation, ids.result_id(task_id, index), result, inline_bytes)
            values.append(value)
            if not isinstance(value, Stored):
                room_bytes -= len(value if isinstance(value, bytes) else value.data)
        if len(values) < spec.num_returns:
            raise ValueError(
                f"{spec.name} gave {len(values)} values, but num_returns={spec.num_returns}."
            )

    def _to_value(
        self, invocation: Invocation, object_id: ObjectId, result: Any, inline_bytes: int
    ) -> Value:
        if type(result) in _SCALARS and len(data := dumps(result, 5)) <= inline_bytes:
            return data
        serialized = serialize(result)
        key = ids.store_key(object_id, invocation.call.attempt)
        value = self._core.objects.to_value(serialized, key, inline_bytes)
        if serialized.refs:
            self._hold(invocation.link, object_id, serialized.refs)
        return value

    def _hold(self, link: Link, object_id: ObjectId, refs: list[Any]) -> None:
        with self._lock:
            if not link.closed:
                self.held.setdefault(link, {}).setdefault(object_id, []).append(refs)

    @uninterrupted
    def send_item(self, invocation: Invocation, item: Any) -> None:
        task_id, index = invocation.call.task_id, invocation.yielded + 1
        value = self._to_value(invocation, ids.result_id(task_id, index), item, self._inline_bytes)
        with self._lock:
            invocation.yielded = index
            invocation.link.send(Yielded(task_id, index, value))
            self._tend()
        if invocation.link.backlog_bytes:
            self._await_reader(invocation.link)

    def fail(
        self, invocation: Invocation, error: BaseException, made: Sequence[Value] = ()
    ) -> None:
        """What a generator has `made` so far stays good."""
        spec, task_id = invocation.target.spec, invocation.call.task_id
        with self._lock:  # results that were serialized and will never be sent
            held = self.held.get(invocation.link, {})
            for index in range(len(made), spec.num_returns):
                held.pop(ids.result_id(task_id, index), None)
        text = describe(error, spec.name, ids.ip_of(self._core.process_id))
        failed, cause = pack_error(error, spec.name, text)
        if cause.refs:
            self._hold(invocation.link, task_id, cause.refs)
        if spec.num_returns == DYNAMIC and invocation.yielded:  # the error is one more item
            made = [_dynamic_result(task_id, invocation.yielded + 1)]
        outcome = Outcome(task_id, [*made, failed], invocation.started_at, time())
        outcome.error = text[-_ERROR_TEXT_CHARS:]
        outcome.retry = _is_retried(root_cause(error), spec.retry_exceptions)
        self._send_outcome(invocation, outcome)

    def cancelled(self, invocation: Invocation) -> None:
        task_id = invocation.call.task_id
        text = f"Task {invocation.target.spec.name} ({task_id.hex()}) was cancelled."
        values: list[Value] = [as_value(TaskCancelledError(text))]
        now = time()
        error = f"TaskCancelledError: {text}"
        self._send_outcome(
            invocation, Outcome(task_id, values, invocation.started_at or now, now, error)
        )

    def _send_outcome(self, invocation: Invocation, outcome: Outcome) -> None:
        call, link = invocation.call, invocation.link
        outcome.yielded = invocation.yielded
        with self._lock:
            if self._borrows and (type(call.args) is not bytes or call.dependencies):
                outcome.keep_args = True
                references = self._core.owner.references
                references.after_borrows(partial(link.send, ArgsDone(call.task_id)))
            link.send(outcome)  # ahead of that `ArgsDone`, which reading could set off
        self._send(invocation, None)

    def _send(self, invocation: Invocation, reply: Reply | None) -> None:
        link = invocation.link
        with self._lock:
            self._active.pop(invocation.call.task_id, None)
            if reply is not None:
                link.send(reply)
            self._tend()
        if link.backlog_bytes:
            self._await_reader(link)
        elif self._slow_readers:
            self._slow_readers.discard(link)

    def _await_reader(self, link: Any) -> None:
        """The next call may hold the GIL, and then no thread could finish this write."""
        if self._lock._is_owned():  # type: ignore[attr-defined]
            return
        while link.backlog_bytes and link not in self._slow_readers:
            poller = select.poll()
            with self._lock:
                if link.closed:
                    return
                poller.register(link.sock, select.POLLOUT)
            if not poller.poll(_SLOW_READER_S * 1000):
                self._slow_readers.add(link)
            with self._lock:
                link.write_backlog()

    @handles(ResultsDone)
    def on_results_done(self, link: Link, message: ResultsDone) -> None:
        held = self.held.get(link, {})
        if attempts := held.get(message.object_id):
            del attempts[0]
            if not attempts:
                del held[message.object_id]

    def on_closed(self, link: Link, _reason: str) -> None:
        self.held.pop(link, None)
        self._slow_readers.discard(link)


def _is_retried(error: BaseException, listed: bool | bytes) -> bool:
    if isinstance(listed, bool):
        return listed
    try:
        return isinstance(error, pickle.loads(listed))
    except Exception:  # a class that cannot be imported here was not raised here
        return False
