"""Logs for the page: the end of one first, and then what has been added since."""

from __future__ import annotations

from urllib.parse import urlencode

from aiohttp import web

from shoal.gateway.dashboard.queries import Queries
from shoal.gateway.jobs.submissions import Submissions
from shoal.model.settings import MIB
from shoal.util.state import StateClient, logs
from shoal.wire.reports import LogRequest

_TAIL_LINES = 5000
_MAX_BYTES = MIB


class LogRoutes:
    def __init__(self, jobs: Submissions, queries: Queries) -> None:
        self._jobs = jobs
        self._queries = queries

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/ui/log-files/{node}", self._files), web.get("/ui/log", self._log)]

    async def _files(self, request: web.Request) -> web.Response:
        node = request.match_info["node"]
        return await self._queries.answer(request, lambda state: state.log_files(node))

    async def _log(self, request: web.Request) -> web.Response:
        """The header `X-Next` is the query that goes on from the end of this answer."""
        query = dict(request.query)
        if "submission_id" in query:
            data, following = await self._of_job(query["submission_id"], _number(query, "offset"))
        else:
            data, following = await self._queries.run(lambda state: _of_file(state, query))
        headers = {"X-Next": urlencode(following)}
        return web.Response(body=data, content_type="text/plain", headers=headers)

    async def _of_job(self, submission_id: str, offset: int) -> tuple[bytes, dict[str, object]]:
        data = bytearray()
        async for start, chunk in self._jobs.logs_with_offsets(submission_id, False, offset):
            data += chunk
            del data[:-_MAX_BYTES]
            offset = start + len(chunk)
        return bytes(data), {"submission_id": submission_id, "offset": offset}


def _of_file(state: StateClient, query: dict[str, str]) -> tuple[bytes, dict[str, object]]:
    source = state.source()
    if "offset" in query:
        file = logs.LogFile(bytes.fromhex(query.get("node", "")), query.get("filename", ""))
        wanted = LogRequest(file.name, _number(query, "offset"), _number(query, "inode"))
    else:
        file = logs.find_log(
            source,
            query.get("node"),
            query.get("filename"),
            query.get("actor_id"),
            query.get("task_id"),
            suffix=query.get("suffix", "out"),
            attempt=_number(query, "attempt"),
        )
        wanted = LogRequest(file.name, tail=_TAIL_LINES)
    text = logs.read_chunk(source, file.node_id, wanted)
    place = {"offset": text.offset, "inode": text.inode}
    return text.data, {"node": file.node_id.hex(), "filename": file.name, **place}


def _number(query: dict[str, str], name: str) -> int:
    if not (text := query.get(name, "0")).isdecimal() or int(text) >= 2**64:
        raise ValueError(f"{name} must be a whole number, not {text!r}.")
    return int(text)
