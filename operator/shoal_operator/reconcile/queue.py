"""A work queue: one pass at a time for each object, bursts merged, failures retried with backoff.

kopf never retries an event handler, and its timers would put a finalizer on every object.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable

import aiohttp
import grpc

from shoal_operator import metrics
from shoal_operator.plan.backoff import delay_s
from shoal_operator.reconcile.kube import ApiError

log = logging.getLogger("shoal_operator")

Key = tuple[str, str]  # namespace and name
# Returns the seconds until the next pass, or None to wait for a change.
Reconcile = Callable[[Key], Awaitable[float | None]]

WORKERS = 32  # they mostly wait, and a cluster that does not answer holds one for seconds
CONFLICT_RETRY_S = 0.05
_EXPECTED = (ApiError, aiohttp.ClientError, TimeoutError, grpc.RpcError)


class WorkQueue:
    def __init__(self, kind: str, reconcile: Reconcile) -> None:
        self._kind, self._reconcile = kind, reconcile
        self._ready: asyncio.Queue[Key] = asyncio.Queue()
        self._waiting: set[Key] = set()
        self._running: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: dict[Key, int] = {}
        metrics.QUEUE_DEPTH.labels(kind).set_function(self._ready.qsize)

    def add(self, key: Key) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._waiting:
            self._waiting.add(key)
            if key not in self._running:
                self._ready.put_nowait(key)

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(WORKERS)))

    async def _work(self) -> None:
        while True:
            key = await self._ready.get()
            self._waiting.remove(key)
            self._running.add(key)
            with metrics.RECONCILE_SECONDS.labels(self._kind).time():
                again_in_s = await self._attempt(key)
            self._running.remove(key)
            if key in self._waiting:
                self._ready.put_nowait(key)
            elif again_in_s is not None:
                self._timers[key] = asyncio.get_running_loop().call_later(again_in_s, self.add, key)

    async def _attempt(self, key: Key) -> float | None:
        try:
            again_in_s = await self._reconcile(key)
        except Exception as error:
            failures = self._failures[key] = self._failures.get(key, 0) + 1
            if isinstance(error, ApiError) and error.code in (404, 409) and failures < 3:
                return CONFLICT_RETRY_S  # the object changed in mid-pass
            metrics.RECONCILE_ERRORS.labels(self._kind).inc()
            trace = not isinstance(error, _EXPECTED)
            log.error("%s %s/%s will be tried again: %r", self._kind, *key, error, exc_info=trace)
            return delay_s(failures)
        self._failures.pop(key, None)
        return again_in_s
