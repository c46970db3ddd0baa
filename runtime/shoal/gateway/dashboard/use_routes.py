"""Where time and memory went, for the page. Each costs the cluster time, so neither is polled."""

from __future__ import annotations

import asyncio
import threading

from aiohttp import web

from shoal.gateway.dashboard.queries import Queries
from shoal.util.debugging.store_use import store_use
from shoal.util.debugging.time_use.reading import read_job_time
from shoal.util.debugging.time_use.report import JobTime
from shoal.util.state import StateClient
from shoal.wire.credentials import Credentials
from shoal.wire.host import Address

_MOST_SHARES = 100
_TIMEOUT_S = 60.0  # a process gets a tenth, and may have 100,000 records to send
_KEPT_S = 120.0


class UseRoutes:
    def __init__(self, head_address: Address, credentials: Credentials) -> None:
        self._queries = Queries(head_address, credentials)
        self._state = StateClient.at(head_address, credentials, _TIMEOUT_S)
        self._lock = threading.Lock()  # one job at a time, since its records may be 100 MB
        # The last job that was read, and what that lacked. Zooming asks the cluster nothing.
        self._last: tuple[str, JobTime, list[str]] | None = None
        self._forgetting: asyncio.TimerHandle | None = None

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/ui/use/time", self._time), web.get("/ui/use/memory", self._memory)]

    async def _time(self, request: web.Request) -> web.Response:
        job, zooming = request.query.get("job", ""), "zooming" in request.query
        start_s, end_s = _seconds(request, "start"), _seconds(request, "end")

        def query(_hasty: StateClient) -> object:
            with self._lock:
                last = self._last
                if not (zooming and last and last[0] == job):
                    source = self._state.source()
                    job_time = read_job_time(source, job or None)
                    last = self._last = job_time.job, job_time, source.missing()
                return {"value": last[1].report(start_s, end_s), "missing": last[2]}

        try:
            return await self._queries.answer(request, query)
        finally:
            if self._forgetting is not None:
                self._forgetting.cancel()
            self._forgetting = asyncio.get_running_loop().call_later(_KEPT_S, self._forget)

    def _forget(self) -> None:
        self._last = None

    async def _memory(self, request: web.Request) -> web.Response:
        def query(_hasty: StateClient) -> object:
            source = self._state.source()
            return {"value": store_use(source, _MOST_SHARES), "missing": source.missing()}

        return await self._queries.answer(request, query)


def _seconds(request: web.Request, name: str) -> float | None:
    try:
        return float(text) if (text := request.query.get(name)) else None
    except ValueError:
        raise ValueError(f"{name} must be a number of seconds, not {text!r}.") from None
