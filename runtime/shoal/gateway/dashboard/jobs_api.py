"""Ray's Jobs REST routes, so that its submitters work unchanged."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import msgspec
from aiohttp import StreamReader, WSCloseCode, web

from shoal.environments.packages import Packages, check_size, is_named_by_content
from shoal.gateway.head_access import HeadAccess
from shoal.gateway.jobs.submissions import Submissions, UnknownJobError
from shoal.gateway.package_relay import relay_package
from shoal.job_submission.conversion import OutputText, details_of
from shoal.model import ids
from shoal.model.json_text import read_json
from shoal.model.resources import CPU, GPU, MEMORY
from shoal.model.settings import MAX_PACKAGE_BYTES
from shoal.model.version import RAY_VERSION, VERSION
from shoal.wire.job_summaries import JobSummary, of_driver, with_other_drivers
from shoal.wire.messages.head import GetIdentity, Identity, JobRow, ListJobs

_API_VERSION = "4"


async def _drain(body: StreamReader) -> None:
    """Most senders read the answer only once they have sent everything."""
    while body.total_bytes <= MAX_PACKAGE_BYTES and await body.readany():
        pass


class _SubmitRequest(msgspec.Struct, forbid_unknown_fields=True):
    entrypoint: str
    submission_id: str | None = None
    job_id: str | None = None  # its older name
    runtime_env: dict[str, Any] | None = None
    metadata: dict[str, str] | None = None
    entrypoint_num_cpus: float | None = None
    entrypoint_num_gpus: float | None = None
    entrypoint_memory: float | None = None
    entrypoint_resources: dict[str, float] | None = None
    entrypoint_label_selector: dict[str, str] | None = None


class JobsApi:
    def __init__(self, head: HeadAccess, jobs: Submissions) -> None:
        self._head = head
        self._jobs = jobs
        self._packages = Packages(head.ask)

    def routes(self) -> list[web.RouteDef]:
        any_id = "{id:[^/]+}"  # by default, none with a brace would match
        job, package = f"/api/jobs/{any_id}", "/api/packages/{scheme:gcs|package}/{name}"
        return [
            web.get("/api/version", self._version),
            web.get("/api/ray/version", self._version),  # Ray's own `serve` asks for this one
            web.get("/api/jobs{slash:/?}", self._list),
            web.post("/api/jobs{slash:/?}", self._submit),
            web.get(job, self._get),
            web.delete(job, self._delete),
            web.post(f"{job}/stop", self._stop),
            web.get(f"{job}/logs", self._logs),
            web.get(f"{job}/logs/tail", self._tail),
            web.get(package, self._has_package),
            web.put(package, self._put_package),
            # The page's cookie does not open /api.
            web.get("/ui/jobs", self._list_for_page),
            web.get(f"/ui/jobs/{any_id}", self._get_for_page),
            web.post(f"/ui/jobs/{any_id}/stop", self._stop),
        ]

    async def _version(self, _request: web.Request) -> web.Response:
        identity = await self._head.request(GetIdentity(), Identity)
        return web.json_response(
            {
                "version": _API_VERSION,
                "ray_version": RAY_VERSION,
                "ray_commit": "",
                "session_name": f"session_{identity.cluster_id}",
                "shoal_version": VERSION,
            }
        )

    async def _submit(self, request: web.Request) -> web.Response:
        try:
            wanted = msgspec.convert(read_json(await request.read()), _SubmitRequest)
        except (ValueError, msgspec.ValidationError) as error:
            raise ValueError(f"This is not a request to submit a job: {error}") from None
        named = {
            CPU: wanted.entrypoint_num_cpus,
            GPU: wanted.entrypoint_num_gpus,
            MEMORY: wanted.entrypoint_memory,
        }
        job, created = await self._jobs.submit(
            wanted.entrypoint,
            wanted.submission_id or wanted.job_id or "",
            wanted.runtime_env,
            wanted.metadata,
            {**(wanted.entrypoint_resources or {}), **{k: v for k, v in named.items() if v}},
            wanted.entrypoint_label_selector,
        )
        if not created:  # programs look for these words
            raise ValueError(f"Job with submission_id {job.submission_id} already exists.")
        return web.json_response({"job_id": job.submission_id, "submission_id": job.submission_id})

    async def _list(self, _request: web.Request) -> web.Response:
        return web.json_response([details_of(job).model_dump() for job in await self._all()])

    async def _list_for_page(self, _request: web.Request) -> web.Response:
        return web.json_response([_for_page(job) for job in await self._all()])

    async def _get_for_page(self, request: web.Request) -> web.Response:
        return web.json_response(_for_page(await self._find(request)))

    async def _get(self, request: web.Request) -> web.Response:
        return web.json_response(details_of(await self._find(request)).model_dump())

    async def _stop(self, request: web.Request) -> web.Response:
        return web.json_response(
            {"stopped": await self._jobs.stop(await self._submission(request))}
        )

    async def _delete(self, request: web.Request) -> web.Response:
        await self._jobs.delete(await self._submission(request))
        return web.json_response({"deleted": True})

    async def _logs(self, request: web.Request) -> web.Response:
        texts = [text async for text in self._texts(await self._submission(request), False)]
        return web.json_response({"logs": "".join(texts)})

    async def _tail(self, request: web.Request) -> web.WebSocketResponse:
        """With `offset`, each message is bytes: 8 that say where the rest begins in the output."""
        submission_id, start = await self._submission(request), request.query.get("offset")
        if start is not None and not (start.isdecimal() and len(start) < 20):
            raise ValueError("offset must be a number of bytes.")
        socket = web.WebSocketResponse()
        await socket.prepare(request)

        async def send() -> WSCloseCode:
            with suppress(ConnectionError, UnknownJobError, ValueError):
                if start is None:
                    async for text in self._texts(submission_id, True):
                        await socket.send_str(text)
                else:
                    chunks = self._jobs.logs_with_offsets(submission_id, True, int(start))
                    async for offset, chunk in chunks:
                        await socket.send_bytes(offset.to_bytes(8, "big") + chunk)
                return WSCloseCode.OK
            return WSCloseCode.INTERNAL_ERROR

        async def read() -> None:
            async for _ in socket:  # only reading shows that the other end has left
                pass

        sending, reading = asyncio.create_task(send()), asyncio.create_task(read())
        try:
            await asyncio.wait([sending, reading], return_when=asyncio.FIRST_COMPLETED)
        finally:
            sending.cancel()
            reading.cancel()
        await asyncio.wait([sending, reading])
        if not sending.cancelled():
            # With no other reader this waits for the client's answer. Over TLS, a client whose
            # answer finds the connection closed takes the whole log for broken.
            await socket.close(code=sending.result())
        return socket

    async def _texts(self, submission_id: str, follow: bool) -> AsyncIterator[str]:
        output = OutputText()
        async for offset, chunk in self._jobs.logs_with_offsets(submission_id, follow):
            if text := output.read(offset, chunk):
                yield text
        if text := output.rest():
            yield text

    async def _has_package(self, request: web.Request) -> web.Response:
        found = await asyncio.to_thread(self._packages.has, name := request.match_info["name"])
        # Ray's submitter would skip the upload of a wheel that has been rebuilt.
        if not found or (name.endswith(".whl") and not is_named_by_content(name)):
            raise web.HTTPNotFound(text=f"The cluster does not have the package {name}.")
        return web.Response()

    async def _put_package(self, request: web.Request) -> web.Response:
        check_size("The package", request.content_length or 0)
        name, body = request.match_info["name"], request.content
        size_bytes = None if "Content-Encoding" in request.headers else request.content_length
        try:
            await relay_package(self._head.ask, name, size_bytes, body.iter_any())
        except ValueError:
            await _drain(body)
            raise
        await _drain(body)
        return web.Response()

    async def _all(self) -> list[JobSummary]:
        return with_other_drivers(await self._jobs.list_all(), await self._drivers())

    async def _drivers(self) -> list[JobRow]:
        rows: list[JobRow] = await self._head.request(ListJobs(), list[JobRow])
        return rows

    async def _find(self, request: web.Request) -> JobSummary:
        """By a submission's id, or else by a driver's."""
        try:
            return await self._jobs.get(request.match_info["id"])
        except UnknownJobError:
            by_name = {ids.job_name(row.spec.id): row for row in await self._drivers()}
            if (driver := by_name.get(request.match_info["id"])) is None:
                raise
        with suppress(UnknownJobError):
            if driver.spec.submission_id:
                return await self._jobs.get(driver.spec.submission_id)
        return of_driver(driver)

    async def _submission(self, request: web.Request) -> str:
        if not (found := await self._find(request)).submission_id:
            raise ValueError("This job was not submitted, so only whoever started it controls it.")
        return found.submission_id


def _for_page(job: JobSummary) -> dict[str, object]:
    """Ray's `start_time` is when it was submitted."""
    return {**details_of(job).model_dump(), "running_since": job.running_since_ms}
