"""Jobs through the REST routes on a dashboard's port."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import IO
from urllib.parse import quote

import msgspec

from shoal.client.dashboard import Dashboard, NotFoundError
from shoal.job_submission.conversion import OutputText
from shoal.job_submission.details import JobDetails, JobRequest
from shoal.job_submission.outages import PAUSE_S, Outage
from shoal.model.resources import CPU, GPU, MEMORY

_OWN_FIELDS = {CPU: "entrypoint_num_cpus", GPU: "entrypoint_num_gpus", MEMORY: "entrypoint_memory"}


class HttpJobs:
    def __init__(self, address: str, headers: dict[str, str], verify: str | bool) -> None:
        self._dashboard = Dashboard(address, headers, verify)
        self._call = self._dashboard.call
        self.address = self._dashboard.address

    def store(self, name: str, file: IO[bytes]) -> None:
        try:
            self._call("GET", path := f"/api/packages/gcs/{quote(name)}")
        except NotFoundError:
            self._call("PUT", path, file)

    def submit(self, job: JobRequest) -> str:
        custom = dict(job.resources)
        body = {
            "entrypoint": job.entrypoint,
            "submission_id": job.submission_id or None,
            "runtime_env": job.runtime_env,
            "metadata": job.metadata,
            **{field: custom.pop(name, None) for name, field in _OWN_FIELDS.items()},
            "entrypoint_resources": custom or None,
            "entrypoint_label_selector": job.label_selector or None,
        }
        return str(self._call("POST", "/api/jobs/", body)["submission_id"])

    def get(self, job: str) -> JobDetails:
        return msgspec.convert(self._call("GET", _path(job)), JobDetails)

    def list_all(self) -> list[JobDetails]:
        return msgspec.convert(self._call("GET", "/api/jobs/"), list[JobDetails])

    def stop(self, job: str) -> bool:
        return bool(self._call("POST", f"{_path(job)}/stop")["stopped"])

    def delete(self, job: str) -> bool:
        return bool(self._call("DELETE", _path(job))["deleted"])

    def logs(self, job: str) -> str:
        return str(self._call("GET", f"{_path(job)}/logs")["logs"])

    async def follow(self, job: str) -> AsyncIterator[str]:
        """Resumes where it broke off, unless the server is one that sends only text."""
        output, outage, can_resume = OutputText(), Outage(), True
        while True:
            try:
                async for data in self._tail(job, output.offset, outage.end):
                    if isinstance(data, str):
                        can_resume = False
                        yield data
                    elif text := output.read(int.from_bytes(data[:8], "big"), data[8:]):
                        yield text
                break
            except ConnectionError as error:
                if not can_resume:
                    raise
                outage.bear(error)
            await asyncio.sleep(PAUSE_S)
        if rest := output.rest():
            yield rest

    async def _tail(
        self, job: str, offset: int, on_open: Callable[[], object]
    ) -> AsyncIterator[str | bytes]:
        import aiohttp

        route, headers = await asyncio.to_thread(self._dashboard.proven_route)
        try:
            async with (
                aiohttp.ClientSession(headers=headers) as session,
                session.ws_connect(
                    f"{route.url}{_path(job)}/logs/tail?offset={offset}",
                    ssl=route.tls or True,
                    server_hostname=route.server_name,
                    proxy=route.proxy,
                    heartbeat=30,
                ) as socket,
            ):
                on_open()
                kinds = aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY
                while (message := await socket.receive()).type in kinds:
                    yield message.data
                # By what the server said, since it may be gone before it can be answered.
                if (message.type, message.data) != (
                    aiohttp.WSMsgType.CLOSE,
                    aiohttp.WSCloseCode.OK,
                ):
                    raise ConnectionError(f"The connection to {self.address} broke.")
        except aiohttp.WSServerHandshakeError as error:
            text = f"the logs of {job!r} cannot be followed."
            raise self._dashboard.error(error.status, text) from None
        except aiohttp.ClientError as error:
            raise ConnectionError(f"Cannot reach {self.address}: {error}.") from None


def _path(job: str) -> str:
    if not job:
        raise ValueError("A job's id cannot be empty.")
    return f"/api/jobs/{quote(job, safe='')}"
