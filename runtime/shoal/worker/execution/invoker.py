"""Running one call on the current thread."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pickle import loads
from time import perf_counter
from types import GeneratorType
from typing import Any

from shoal.model.delays import NOTABLE_FETCH_S
from shoal.worker.execution.arguments import ArgumentLost, Arguments
from shoal.worker.execution.inbox import Invocation, Target
from shoal.worker.execution.replies import Replies
from shoal.worker.execution.yield_stats import StreamingGeneratorStats, takes_stats
from shoal.worker.serialization import PICKLE_MARK, PLAIN_TYPES
from shoal.worker.waiting import Waiter


def may_yield(invocation: Invocation) -> bool:
    """Whether a generator may go on, or has no reason left to wait."""
    lead = invocation.yielded - invocation.consumed
    limit = invocation.target.spec.backpressure
    return not limit or lead < limit or invocation.cancelled or invocation.link.closed


class Invoker:
    def __init__(
        self,
        waiter: Waiter,
        arguments: Arguments,
        replies: Replies,
        resolve: Callable[[Target], Callable[..., Any]],
        on_argument_lost: Callable[[Invocation, bytes], object] | None = None,
    ) -> None:
        """Without `on_argument_lost`, a call waits until its argument has been rebuilt."""
        # The call whose own code is running, and may be interrupted.
        self.interruptible: Invocation | None = None
        self._on_argument_lost = on_argument_lost
        self._waiter = waiter
        self._arguments = arguments
        self._replies = replies
        self._resolve = resolve

    def run(self, invocation: Invocation) -> None:
        """Answers the call. Only SystemExit gets out."""
        replies, call, target = self._replies, invocation.call, invocation.target
        try:
            try:
                self.interruptible = invocation
                if invocation.cancelled:
                    raise KeyboardInterrupt
                function = target.function or self._resolve(target)
                data = call.args
                if call.dependencies is None and type(data) is bytes and data[0] == PICKLE_MARK:
                    args = loads(data)
                    result = (
                        function(*args) if type(args) is tuple else function(*args[0], **args[1])
                    )
                else:
                    wait, began = self._on_argument_lost is None, perf_counter()
                    args, kwargs = self._arguments.load(data, call.dependencies, wait)
                    if (fetch_s := perf_counter() - began) > NOTABLE_FETCH_S:
                        replies.fetched(invocation, fetch_s)
                    result = function(*args, **kwargs)
                    del kwargs
                del args  # their pins may be what stands between the result and the store
                if target.spec.num_returns != 1:
                    if target.spec.num_returns < 0:
                        self._stream(invocation, result)
                    elif type(result) is GeneratorType:
                        result = self._interruptibly(invocation, result)
            finally:
                self.interruptible = None
            if invocation.cancelled:
                replies.cancelled(invocation)
            else:
                replies.succeed(invocation, result)
        except ArgumentLost as lost:
            assert self._on_argument_lost is not None
            self._on_argument_lost(invocation, lost.object_id)
        except SystemExit:
            raise
        except BaseException as error:
            self.interruptible = None  # the interrupt may have landed in the `finally`
            if invocation.cancelled:
                replies.cancelled(invocation)
            else:
                replies.fail(invocation, error)

    def _interruptibly(self, invocation: Invocation, items: Iterator[Any]) -> Iterator[Any]:
        """A generator's body runs only as its results are sent."""
        while True:
            try:
                self.interruptible = invocation
                if invocation.cancelled:
                    raise KeyboardInterrupt
                item = next(items)
            except StopIteration:
                return
            finally:
                self.interruptible = None
            yield item
            del item

    def _stream(self, invocation: Invocation, items: Iterable[Any]) -> None:
        ready = partial(may_yield, invocation)
        iterator: Any = iter(items)
        stats = None
        try:
            while True:
                try:
                    item = (
                        iterator.send(stats) if stats and takes_stats(iterator) else next(iterator)
                    )
                except StopIteration:
                    return
                began = 0.0 if type(item) in PLAIN_TYPES else perf_counter()
                self._replies.send_item(invocation, item)
                stats = StreamingGeneratorStats(perf_counter() - began) if began else None
                del item
                if not ready():
                    self._waiter.block(ready, None)
                if invocation.cancelled or invocation.link.closed:
                    return
        finally:
            if close := getattr(items, "close", None):
                close()
