"""One concurrency group of an async actor: an event loop on a thread of its own."""

from __future__ import annotations

import asyncio
import inspect
import threading
import traceback
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from time import monotonic
from typing import Any, Protocol

from shoal.model.delays import NOTABLE_FETCH_S
from shoal.model.errors import AsyncioActorExit
from shoal.model.values import Stored
from shoal.wire.host import Host
from shoal.worker.execution.arguments import Arguments
from shoal.worker.execution.context import running_variable
from shoal.worker.execution.inbox import Invocation, Target
from shoal.worker.execution.invoker import may_yield
from shoal.worker.execution.replies import Replies

# A generator that never awaits lets other calls run this often.
_TURN_S = 0.002


class Actor(Protocol):
    def begin(self, invocation: Invocation) -> bool: ...

    def resolve(self, target: Target) -> Callable[..., Any]: ...

    def on_system_exit(self, invocation: Invocation | None, request: SystemExit) -> None: ...


class AsyncLane:
    def __init__(
        self, host: Host, actor: Actor, arguments: Arguments, replies: Replies, limit: int
    ) -> None:
        self._host = host
        self._actor = actor
        self._arguments = arguments
        self._replies = replies
        self._room = limit
        self._waiting: deque[Invocation] = deque()
        self._tasks: dict[Invocation, asyncio.Task[None]] = {}
        self._start_due = False
        # Not the loop's own, which the actor's code may have filled.
        self._fetchers = ThreadPoolExecutor(thread_name_prefix="shoal-arguments")
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(_on_loop_error)
        threading.Thread(target=self._run_loop, name="shoal-async", daemon=True).start()

    def _run_loop(self) -> None:
        asyncio.set_event_loop(self._loop)
        while True:  # whatever stops the loop, calls must not be left waiting for it
            try:
                self._loop.run_forever()
            except SystemExit as request:  # from a background task
                self._actor.on_system_exit(None, request)
            except KeyboardInterrupt:
                traceback.print_exc()

    @staticmethod
    def constructor(cls: Any) -> Callable[..., Coroutine[Any, Any, Any]]:
        """Its `__init__` may be a coroutine."""

        async def make(*args: Any, **kwargs: Any) -> Any:
            if not inspect.iscoroutinefunction(cls.__init__):
                return cls(*args, **kwargs)
            instance = cls.__new__(cls, *args, **kwargs)
            await instance.__init__(*args, **kwargs)
            return instance

        return make

    def construct(self, make: Callable[[], Awaitable[Any]], then: Callable[[Any], object]) -> None:
        """Inside the loop, so that a constructor can start tasks.

        `then` gets the instance before such a task has begun.
        """

        async def construct() -> None:
            then(await make())

        self.call(construct)

    @contextmanager
    def paused(self) -> Iterator[Callable[[], object]]:
        """No task runs meanwhile, nor ever again if what this gives is called."""
        is_paused, go_on, for_good = threading.Event(), threading.Event(), threading.Event()

        def pause() -> None:
            is_paused.set()
            go_on.wait()

        self._loop.call_soon_threadsafe(pause)
        is_paused.wait()
        try:
            yield for_good.set
        finally:
            if not for_good.is_set():
                go_on.set()

    def call(self, function: Callable[[], Any]) -> Any:
        """Run it inside the loop, and wait."""

        async def inside() -> tuple[Any, BaseException | None]:
            try:
                result = function()
                return await result if inspect.iscoroutine(result) else result, None
            except BaseException as error:
                return None, error

        result, error = asyncio.run_coroutine_threadsafe(inside(), self._loop).result()
        if error is not None:
            raise error
        return result

    def put(self, invocation: Invocation) -> None:
        self._waiting.append(invocation)
        if not self._start_due:  # one wake-up for a whole batch
            self._start_due = True
            self._host.call_soon(partial(self._loop.call_soon_threadsafe, self._start))

    def _start(self) -> None:
        self._start_due = False
        while self._waiting and self._room:
            invocation = self._waiting.popleft()
            self._room -= 1
            run = self._run(invocation)
            run.send(None)  # into its `try`: the actor's own code may cancel it before it starts
            self._tasks[invocation] = self._loop.create_task(run)

    def _cancel(self, invocation: Invocation) -> None:
        if (task := self._tasks.get(invocation)) is not None:
            task.cancel()

    async def _run(self, invocation: Invocation) -> None:
        actor, replies = self._actor, self._replies
        try:
            await asyncio.sleep(0)
            invocation.abort = partial(self._loop.call_soon_threadsafe, self._cancel, invocation)
            if actor.begin(invocation):
                running_variable.set(invocation)
                result = await self._call(invocation)
                if invocation.cancelled:
                    replies.cancelled(invocation)
                else:
                    replies.succeed(invocation, result)
        except AsyncioActorExit:
            pass
        except SystemExit as request:
            actor.on_system_exit(invocation, request)
        except BaseException as error:
            if invocation.cancelled:
                replies.cancelled(invocation)
            else:
                replies.fail(invocation, error.args[0] if type(error) is _Escaped else error)
        finally:
            invocation.abort = invocation.on_change = None
            del self._tasks[invocation]
            self._room += 1
            if self._waiting:
                self._start()

    async def _call(self, invocation: Invocation) -> Any:
        call = invocation.call
        if call.dependencies and any(type(value) is Stored for _, _, value in call.dependencies):
            # A fetch may be slow, and other calls must go on meanwhile.
            load = partial(self._arguments.load, call.args, call.dependencies)
            began = monotonic()
            args, kwargs = await self._loop.run_in_executor(self._fetchers, load)
            if (fetch_s := monotonic() - began) > NOTABLE_FETCH_S:
                self._replies.fetched(invocation, fetch_s)
        else:
            args, kwargs = self._arguments.load(call.args, call.dependencies)
        try:
            result = self._actor.resolve(invocation.target)(*args, **kwargs)
        except StopIteration as error:  # a coroutine may not raise this one
            raise _Escaped(error) from None
        if inspect.iscoroutine(result):
            result = await result
        if invocation.target.spec.num_returns < 0:
            await self._stream(invocation, result)
        elif inspect.isasyncgen(result):
            result = await _collect(result)
        return result

    async def _stream(self, invocation: Invocation, items: Any) -> None:
        changed = asyncio.Event()
        invocation.on_change = partial(self._loop.call_soon_threadsafe, changed.set)
        items = items if inspect.isasyncgen(items) else _as_async(items)
        turn_ends_at = monotonic() + _TURN_S
        try:
            async for item in items:
                self._replies.send_item(invocation, item)
                if monotonic() > turn_ends_at:
                    await asyncio.sleep(0)
                    turn_ends_at = monotonic() + _TURN_S
                while not may_yield(invocation):
                    await changed.wait()
                    changed.clear()
                if invocation.cancelled or invocation.link.closed:
                    return
        finally:
            await items.aclose()


class _Escaped(Exception):
    pass


async def _collect(items: AsyncIterator[Any]) -> Iterator[Any]:
    """A plain generator that yields and raises what this one did."""
    made = []
    try:
        async for item in items:
            made.append(item)
    except AsyncioActorExit:
        raise
    except Exception as error:
        return _replay(made, error)
    return _replay(made, None)


def _replay(items: list[Any], error: Exception | None) -> Iterator[Any]:
    yield from items
    if error is not None:
        try:
            raise error
        finally:
            del items, error  # or its traceback would hold them in a cycle


async def _as_async(items: Any) -> Any:
    for item in items:
        yield item


def _on_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if not isinstance(context.get("exception"), AsyncioActorExit):
        loop.default_exception_handler(context)
