"""The results of a compiled graph, which arrive in order and may be asked for in any."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Generator
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any, NoReturn

from shoal.dag.deployment import Deployment
from shoal.dag.stage import Failure
from shoal.dag.unread_failures import UnreadFailures
from shoal.experimental.channel.ends import UnreadableValue
from shoal.experimental.channel.interface import check_timeout
from shoal.experimental.channel.ring import closed_error
from shoal.model.errors import RayChannelError, RayChannelTimeoutError, RayError
from shoal.worker.futures import call_on_loop

if TYPE_CHECKING:
    import asyncio

_PENDING: Any = object()
_TAKEN: Any = object()
_TURN_S = 0.01  # how soon a thread notices that another has read its result


class _Raise:
    def __init__(self, error: RayError) -> None:
        self._error = error

    def error(self) -> RayError:
        return self._error


_FAILURES = (Failure, _Raise)


class Output:
    """One channel to the caller. A result is kept only while its reference is."""

    def __init__(
        self, deployment: Deployment, number: int, unread: UnreadFailures, timeout_s: float | None
    ) -> None:
        self.unread = unread
        self.timeout_s = timeout_s  # of a `get` that gives none
        self.waiting: dict[int, weakref.ref[CompiledDAGRef]] = {}
        self.position = 0  # how many results have been read
        self.lock = threading.RLock()  # a hold that Ctrl-C leaks must not block its own thread
        self._deployment = deployment
        self._number = number
        self._end: RayError | None = None
        self._watchers: deque[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = deque()

    def read_next(self, timeout_s: float | None) -> None:
        """With the lock."""
        try:
            inlet = self._deployment.inlets[self._number]
        except KeyError:
            raise closed_error("its graph was torn down") from None
        try:
            try:
                value = inlet.read(timeout_s)
            except UnreadableValue as error:
                value = _Raise(error)
            self._deliver(self.position, value)
        except RayChannelTimeoutError:
            raise
        except RayChannelError as error:
            raise self._deployment.explain(error) from None
        finally:
            self.position = inlet.reader.position  # last, since other threads look without the lock

    def _deliver(self, index: int, value: Any) -> None:
        if type(value) is Failure:
            self.unread.watch(value)
        if (weak := self.waiting.pop(index, None)) and (ref := weak()) is not None:
            ref.on_result(value)

    def read_through(self, index: int, timeout_s: float | None) -> None:
        deadline = None if timeout_s is None else monotonic() + timeout_s
        while self.position <= index:
            if deadline is not None:
                timeout_s = max(deadline - monotonic(), 0.0)
            if self.lock.acquire(False) or self.lock.acquire(timeout=_TURN_S):
                try:
                    if self.position <= index:
                        self.read_next(timeout_s)
                finally:
                    self.lock.release()
            elif timeout_s == 0:
                raise RayChannelTimeoutError

    def collect(self) -> None:
        """A thread's work, in a graph whose results are awaited."""
        try:
            while True:
                self.read_next(None)
                self._wake_watchers()
        except RayError as error:
            self._end = error.with_traceback(None)
            self.fail_if_ended()
            self._wake_watchers()

    def wait_for_collector(self, index: int, timeout_s: float) -> None:
        """What `read_through` does, in a graph whose results are awaited."""
        deadline = monotonic() + timeout_s
        while not self.is_past(index):
            if monotonic() > deadline:
                raise RayChannelTimeoutError
            sleep(_TURN_S)

    def is_past(self, index: int) -> bool:
        return self.position > index or self._end is not None

    async def wait_past(self, index: int) -> None:
        import asyncio

        progress = asyncio.Event()
        self._watchers.append((asyncio.get_running_loop(), progress))
        if not self.is_past(index):
            await progress.wait()

    def _wake_watchers(self) -> None:
        while self._watchers:
            loop, progress = self._watchers.popleft()
            call_on_loop(loop, progress.set)

    def fail_if_ended(self) -> None:
        if self._end is not None:
            for index in list(self.waiting):
                self._deliver(index, _Raise(self._end))


class CompiledDAGRef:
    """One result of one execution. `shoal.get` takes it, once."""

    __slots__ = ("_graph", "_output", "_index", "_value", "__weakref__")

    def __init__(self, graph: object, output: Output, index: int) -> None:
        self._graph = graph  # which is torn down once nothing holds it
        self._output = output
        self._index = index
        self._value = _PENDING
        output.waiting[index] = weakref.ref(self)

    def on_result(self, value: Any) -> None:
        self._value = value

    def get(self, timeout: float | None = None) -> Any:
        """After a timeout, the result can be asked for again."""
        return self.__shoal_get__(check_timeout(timeout), timeout is None)

    def __shoal_get__(self, timeout_s: float | None, use_default: bool = True) -> Any:
        if self._value is _PENDING:
            if timeout_s is None and use_default:
                timeout_s = self._output.timeout_s
            try:
                self._output.read_through(self._index, timeout_s)
            except RayChannelTimeoutError:
                text = f"Execution {self._index} of the graph had no result after {timeout_s:g} s."
                raise RayChannelTimeoutError(text) from None
        return self._take()

    def _take(self) -> Any:
        value, self._value = self._value, _TAKEN
        if value is _TAKEN:
            raise ValueError("The result of a compiled graph can be taken only once.")
        if value is _PENDING:
            raise RayChannelError("This result was lost to an interrupt as it was being read.")
        if type(value) in _FAILURES:
            if type(value) is Failure:
                self._output.unread.on_read(value)
            raise value.error()
        return value

    def __repr__(self) -> str:
        return f"{type(self).__name__}(execution {self._index})"

    def __reduce__(self) -> NoReturn:
        raise ValueError("A compiled graph's result cannot be sent or copied. Get its value first.")


class CompiledDAGFuture(CompiledDAGRef):
    """Await it, once. A wait that is cancelled can be made again."""

    __slots__ = ("_loop", "_arrived")

    def __init__(self, graph: object, output: Output, index: int) -> None:
        import asyncio

        self._loop = asyncio.get_running_loop()
        self._arrived: asyncio.Event = asyncio.Event()
        super().__init__(graph, output, index)

    def on_result(self, value: Any) -> None:
        self._value = value
        call_on_loop(self._loop, self._arrived.set)

    def __shoal_get__(self, timeout_s: float | None, use_default: bool = True) -> NoReturn:
        raise ValueError("The result of execute_async is awaited, and not passed to get.")

    def __await__(self) -> Generator[Any, None, Any]:
        if self._value is _PENDING:
            yield from self._arrived.wait().__await__()
        return self._take()
