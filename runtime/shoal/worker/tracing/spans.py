"""A span for each submission, and beneath it one for each attempt to run."""

from __future__ import annotations

import json
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from shoal.model import ids
from shoal.model.errors import AsyncioActorExit
from shoal.model.specs import TRACE_KEYWORD
from shoal.model.version import VERSION
from shoal.worker.backend import Backend, Submit
from shoal.worker.execution.yield_stats import takes_stats
from shoal.worker.object_ref import ObjectRef
from shoal.worker.tracing.exporting import Flusher, set_up

_NO_FAILURES = (GeneratorExit, SystemExit, AsyncioActorExit)


class Tracing:
    def __init__(self, hook: str) -> None:
        set_up(hook)
        self.flush: Callable[[float], bool] = Flusher().flush
        self._hook = hook
        self._tracer = trace.get_tracer("shoal", VERSION)

    def submitting(self, submit: Submit, name: str, actor_id: bytes | None = None) -> Submit:
        attributes = {"shoal.actor.id": actor_id.hex()} if actor_id else {}
        start = partial(self._tracer.start_as_current_span, f"submit {name}")

        def traced(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            with start(kind=SpanKind.PRODUCER, attributes=attributes) as span:
                headers: dict[str, str] = {}
                propagate.inject(headers)
                made = submit(args, {**kwargs, TRACE_KEYWORD: json.dumps([self._hook, headers])})
                if type(made) is ObjectRef and not ids.is_actor_id(made_id := made._entry.id):
                    span.set_attribute("shoal.task.id", made_id.hex())
                return made

        return traced

    def run(self, backend: Backend, headers: dict[str, str], call: Callable[[], Any]) -> Any:
        """The span lasts until the end of a coroutine or a generator that the call returns."""
        parent, name = propagate.extract(headers), f"run {backend.execution.task_name()}"
        span = self._tracer.start_span(name, parent, SpanKind.CONSUMER, _attributes(backend))
        attempt = _Attempt(span, trace.set_span_in_context(span, parent))
        try:
            with attempt.current():
                result = call()
        except BaseException:
            span.end()
            raise
        if type(result) is CoroutineType:
            return attempt.awaiting(result)
        if type(result) is GeneratorType:
            return attempt.iterating(result)
        if type(result) is AsyncGeneratorType:
            return attempt.iterating_async(result)
        span.end()
        return result


class _Attempt:
    def __init__(self, span: Span, inside: context.Context) -> None:
        self._span = span
        self._inside = inside

    @contextmanager
    def current(self) -> Iterator[None]:
        token = context.attach(self._inside)
        try:
            yield
        except _NO_FAILURES:
            raise
        except BaseException as error:
            self._span.record_exception(error)
            self._span.set_status(StatusCode.ERROR, type(error).__name__)
            raise
        finally:
            context.detach(token)

    async def awaiting(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        try:
            with self.current():
                return await coroutine
        finally:
            self._span.end()

    # A worker runs nothing else on a generator's thread, or in its asyncio task, until it ends. So
    # the span stays current between items, and so does one that the generator has opened.

    def iterating(self, items: Generator[Any, Any, Any]) -> Generator[Any, Any, None]:
        try:
            with self.current():
                stats = None
                while True:
                    try:
                        # In a list, so that this frame does not keep an item that has been sent.
                        item = [items.send(stats) if stats and takes_stats(items) else next(items)]
                    except StopIteration:
                        return
                    try:
                        stats = yield item.pop()
                    except GeneratorExit:
                        items.close()
                        raise
        finally:
            self._span.end()

    async def iterating_async(self, items: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, None]:
        try:
            with self.current():
                try:
                    async for item in items:
                        yield item
                finally:
                    await items.aclose()
        finally:
            self._span.end()


def _attributes(backend: Backend) -> dict[str, str | int]:
    execution = backend.execution
    running = execution.current()
    attributes: dict[str, str | int] = {
        "shoal.job.id": ids.job_name(backend.job.id),
        "shoal.node.id": ids.node_of(backend.process_id).hex(),
        "shoal.worker.id": backend.process_id.hex(),
        "shoal.task.id": (execution.task_id() or b"").hex(),
        "shoal.task.attempt": running.call.attempt if running else 0,
    }
    if execution.actor is not None:
        attributes["shoal.actor.id"] = execution.actor.id.hex()
    return attributes
