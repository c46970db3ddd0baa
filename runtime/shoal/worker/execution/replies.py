"""A call's result or exception, as its answer. Each is written before the next call starts."""

from __future__ import annotations

import pickle
import select
from collections.abc import Iterable, Sequence
from pickle import dumps
from types import GeneratorType
from typing import Any

from shoal.model import ids
from shoal.model.ids import ObjectId
from shoal.model.settings import ALWAYS_INLINE_BYTES, Settings
from shoal.model.specs import DYNAMIC
from shoal.model.values import Inline, Stored, Value
from shoal.wire.host import Link
from shoal.wire.messages.calls import Fetched
from shoal.worker.execution.answers import Answers
from shoal.worker.execution.holding import hold_failure
from shoal.worker.execution.inbox import Invocation
from shoal.worker.generator import DynamicObjectRefGenerator
from shoal.worker.interrupts import uninterrupted
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.objects import Objects
from shoal.worker.ownership.tasks import NONE
from shoal.worker.remote_errors import describe, pack_error, root_cause
from shoal.worker.serialization import serialize

_SCALARS = frozenset({type(None), bool, int, float})
# How long a caller may take to make room for an answer, before the worker goes on without it.
_SLOW_READER_S = 0.05


class _DynamicResult:
    def __init__(self, item_ids: list[ObjectId]) -> None:
        self.item_ids = item_ids

    def __reduce__(self) -> tuple[Any, ...]:
        return DynamicObjectRefGenerator, (self.item_ids,)


def _dynamic_result(task_id: ObjectId, count: int) -> Inline:
    items = [ids.result_id(task_id, index + 1) for index in range(count)]
    return Inline(dumps(_DynamicResult(items), 5), items)


class Replies:
    def __init__(
        self,
        settings: Settings,
        ip: str,
        poller: LeaderFollowers,
        objects: Objects,
        answers: Answers,
    ) -> None:
        self._ip = ip
        self._lock = poller.lock
        self._tend = poller.tend
        self._objects = objects
        self._answers = answers
        self._inline_bytes = settings.max_direct_call_object_size
        self._room_bytes = settings.task_rpc_inlined_bytes_limit
        self._slow_readers: set[Link] = set()

    def succeed(self, invocation: Invocation, result: Any) -> None:
        """Raises, with nothing sent, if the result is not what `num_returns` promised."""
        if invocation.target.spec.num_returns != 1 or type(result) is GeneratorType:
            self._send_several(invocation, result)
            return
        value: Value
        if type(result) not in _SCALARS or len(value := dumps(result, 5)) > self._inline_bytes:
            value = self._to_value(invocation, invocation.call.task_id, result, self._inline_bytes)
        with self._lock:
            self._answers.send_result(invocation, value)
            self._tend()
        if invocation.link.backlog_bytes or self._slow_readers:
            self._see_off(invocation.link)

    def _send_several(self, invocation: Invocation, results: Any) -> None:
        count = invocation.target.spec.num_returns
        values: list[Value] = []
        if count == DYNAMIC:
            values.append(_dynamic_result(invocation.call.task_id, invocation.yielded))
        elif count < 0:
            values.append(NONE)
        elif count:
            try:
                self._add_values(invocation, results, values)
            except Exception as error:
                if type(results) is not GeneratorType or len(values) == count:
                    raise
                self.fail(invocation, error, values)
                return
        with self._lock:
            self._answers.send_outcome(invocation, values)
            self._tend()
        self._see_off(invocation.link)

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
        value = self._objects.to_value(serialized, key, inline_bytes)
        if serialized.refs:
            with self._lock:
                inside = [ref._entry for ref in serialized.refs]
                self._answers.hold(invocation.link, object_id, inside)
        return value

    @uninterrupted
    def send_item(self, invocation: Invocation, item: Any) -> None:
        object_id = ids.result_id(invocation.call.task_id, invocation.yielded + 1)
        value = self._to_value(invocation, object_id, item, self._inline_bytes)
        with self._lock:
            self._answers.send_item(invocation, value)
            self._tend()
        if invocation.link.backlog_bytes:
            self._await_reader(invocation.link)

    def fail(
        self, invocation: Invocation, error: BaseException, made: Sequence[Value] = ()
    ) -> None:
        """What a generator has `made` so far stays good."""
        spec, task_id = invocation.target.spec, invocation.call.task_id
        hold_failure(error)
        text = describe(error, spec.name, self._ip)
        failed, cause = pack_error(error, spec.name, text)
        if spec.num_returns == DYNAMIC and invocation.yielded:  # the error is one more item
            made = [_dynamic_result(task_id, invocation.yielded + 1)]
        inside = [ref._entry for ref in cause.refs]
        retry = _is_retried(root_cause(error), spec.retry_exceptions)
        with self._lock:
            self._answers.send_error(invocation, failed, inside, text, retry, made)
            self._tend()
        self._see_off(invocation.link)

    @uninterrupted
    def fetched(self, invocation: Invocation, seconds: float) -> None:
        """Sent at once, so that it shows while the call runs."""
        with self._lock:
            invocation.link.send(Fetched(invocation.call.task_id, seconds))
            self._tend()

    def cancelled(self, invocation: Invocation) -> None:
        with self._lock:
            self._answers.send_cancelled(invocation)
            self._tend()
        self._see_off(invocation.link)

    def _see_off(self, link: Link) -> None:
        if link.backlog_bytes:
            self._await_reader(link)
        else:
            self._slow_readers.discard(link)

    def _await_reader(self, link: Any) -> None:
        """The next call may hold the GIL, and then no thread could finish this write."""
        if self._lock._is_owned():  # type: ignore[attr-defined]
            return
        while link.backlog_bytes and link not in self._slow_readers:
            poller = select.poll()
            with self._lock:
                if link.closed or link.sock is None:  # its caller has moved
                    return
                poller.register(link.sock, select.POLLOUT)
            if not poller.poll(_SLOW_READER_S * 1000):
                self._slow_readers.add(link)
            with self._lock:
                link.write_backlog()

    def on_closed(self, link: Link, _reason: str) -> None:
        self._slow_readers.discard(link)


def _is_retried(error: BaseException, listed: bool | bytes) -> bool:
    if isinstance(listed, bool):
        return listed
    try:
        return isinstance(error, pickle.loads(listed))
    except Exception:  # a class that cannot be imported here was not raised here
        return False
