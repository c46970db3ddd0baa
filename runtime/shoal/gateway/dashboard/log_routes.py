"""Logs for the page: the end of one first, and then what has been added since.

With `find` a log is read from its start, and lines that lack that text are left out.
"""

from __future__ import annotations

import re
from urllib.parse import urlencode

from aiohttp import web

from shoal.gateway.dashboard.queries import Queries
from shoal.gateway.jobs.submissions import Submissions
from shoal.model.settings import MIB
from shoal.util.state import StateClient, logs
from shoal.wire.reports import LogRequest

_TAIL_LINES = 5000
_MAX_BYTES = MIB
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

_Query = dict[str, object]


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
        """The header `X-Next` is the query that goes on from the end of this answer.

        `X-More` says that there is more already.
        """
        query, more = dict(request.query), False
        wanted = query.get("find", "")
        if "submission_id" in query:
            offset = _number(query, "offset")
            data, following = await self._of_job(query["submission_id"], offset, wanted)
        else:
            data, following, more = await self._queries.run(lambda state: _of_file(state, query))
        headers = {"X-Next": urlencode({**following, "find": wanted}), "X-More": str(int(more))}
        return web.Response(body=data, content_type="text/plain", headers=headers)

    async def _of_job(self, submission_id: str, offset: int, wanted: str) -> tuple[bytes, _Query]:
        data = bytearray()
        async for start, chunk in self._jobs.logs_with_offsets(submission_id, False, offset):
            data += _sift(chunk, wanted)
            del data[:-_MAX_BYTES]
            offset = start + len(chunk)
        return bytes(data), {"submission_id": submission_id, "offset": offset}


def _of_file(state: StateClient, query: dict[str, str]) -> tuple[bytes, _Query, bool]:
    source, find = state.source(), query.get("find", "")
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
        wanted = LogRequest(file.name, tail=-1 if find else _TAIL_LINES)
    text = logs.read_chunk(source, file.node_id, wanted)
    place = {"offset": text.offset, "inode": text.inode}
    following = {"node": file.node_id.hex(), "filename": file.name, **place}
    return _sift(text.data, find), following, not text.at_end


def _sift(chunk: bytes, wanted: str) -> bytes:
    """The first line and the last may be parts of lines, so they are left for the page to judge."""
    if not wanted or b"\n" not in chunk:
        return chunk
    first, *lines, last = chunk.split(b"\n")
    texts = _TERMINAL_CODES.sub("", chunk.decode(errors="replace")).lower().split("\n")[1:-1]
    wanted = wanted.lower()
    kept = [line for line, text in zip(lines, texts, strict=True) if wanted in text]
    return b"\n".join([first, *kept, last])


def _number(query: dict[str, str], name: str) -> int:
    if not (text := query.get(name, "0")).isdecimal() or int(text) >= 2**64:
        raise ValueError(f"{name} must be a whole number, not {text!r}.")
    return int(text)
