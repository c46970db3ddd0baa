"""Jobs through the REST routes on a dashboard's port."""

from __future__ import annotations

import http.client
import json
import os
import ssl
import urllib.error
import urllib.request
from collections.abc import AsyncIterator
from typing import IO, Any
from urllib.parse import quote, urlsplit

import msgspec

from shoal.client.endpoint import LOOPBACK_NAMES, local_token
from shoal.job_submission.details import JobDetails, JobRequest
from shoal.model.errors import AuthenticationError
from shoal.model.resources import CPU, GPU, MEMORY
from shoal.wire.credentials import TLS_VARIABLE, TOKEN_VARIABLE
from shoal.wire.sockets import parse_address

_TIMEOUT_S = 120.0
_PROBE_TIMEOUT_S = 10.0
_OWN_FIELDS = {CPU: "entrypoint_num_cpus", GPU: "entrypoint_num_gpus", MEMORY: "entrypoint_memory"}


class _NotFoundError(RuntimeError):
    pass


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would take the token to another host."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


class HttpJobs:
    def __init__(self, address: str, headers: dict[str, str], verify: str | bool) -> None:
        self.address = address.rstrip("/")
        parts = urlsplit(address)
        host, port = parse_address(parts.netloc, 443 if parts.scheme == "https" else 80)
        token = os.environ.get(TOKEN_VARIABLE) or local_token(host, port)
        own = {"Authorization": f"Bearer {token}"} if token else {}
        self._headers = own | {name.title(): value for name, value in headers.items()}
        self._tls = _tls_context(verify) if parts.scheme == "https" else None
        self._direct = host in LOOPBACK_NAMES
        self._opener = urllib.request.build_opener(
            _NoRedirects(),
            urllib.request.HTTPSHandler(context=self._tls),
            urllib.request.ProxyHandler({} if self._direct else None),
        )
        try:
            self._call("GET", "/api/version", timeout_s=_PROBE_TIMEOUT_S)
        except RuntimeError as error:
            raise ConnectionError(f"{self.address} is not a Shoal dashboard: {error}") from None

    def _call(self, method: str, path: str, body: Any = None, timeout_s: float = _TIMEOUT_S) -> Any:
        headers = dict(self._headers)
        if isinstance(body, dict):
            body, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        elif body is not None:
            headers["Content-Type"] = "application/octet-stream"
            headers["Content-Length"] = str(os.fstat(body.fileno()).st_size)
        request = urllib.request.Request(self.address + path, body, headers, method=method)
        try:
            with self._opener.open(request, timeout=timeout_s) as response:
                is_json = response.headers.get_content_type() == "application/json"
                return json.load(response) if is_json else None
        except urllib.error.HTTPError as error:
            with error:
                raise self._error(error.code, error.read(4000).decode(errors="replace")) from None
        except (OSError, http.client.HTTPException) as error:
            if type(error) is http.client.BadStatusLine:
                raise ConnectionError(
                    f"What listens at {self.address} does not speak HTTP. If it is a cluster's "
                    "client port, write the address with shoal://."
                ) from None
            reason = getattr(error, "reason", None) or repr(error)
            raise ConnectionError(f"Cannot reach {self.address}: {reason}.") from None

    def _error(self, status: int, text: str) -> Exception:
        if status in (401, 403):
            return AuthenticationError(
                f"{self.address} needs the cluster's token. Set {TOKEN_VARIABLE} to it."
            )
        kind = {404: _NotFoundError, 503: ConnectionError}.get(status, RuntimeError)
        return kind(f"Request failed with status code {status}: {text}")

    def store(self, name: str, file: IO[bytes]) -> None:
        try:
            self._call("GET", path := f"/api/packages/gcs/{quote(name)}")
        except _NotFoundError:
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
        import aiohttp

        url = f"{self.address}{_path(job)}/logs/tail"
        try:
            async with (
                aiohttp.ClientSession(headers=self._headers, trust_env=not self._direct) as session,
                session.ws_connect(url, ssl=self._tls or True, heartbeat=30) as socket,
            ):
                async for message in socket:
                    if message.type == aiohttp.WSMsgType.TEXT:
                        yield message.data
                if socket.close_code != aiohttp.WSCloseCode.OK:
                    raise ConnectionError(f"The connection to {self.address} broke.")
        except aiohttp.WSServerHandshakeError as error:
            raise self._error(error.status, f"the logs of {job!r} cannot be followed.") from None
        except aiohttp.ClientError as error:
            raise ConnectionError(f"Cannot reach {self.address}: {error}.") from None


def _path(job: str) -> str:
    if not job:
        raise ValueError("A job's id cannot be empty.")
    return f"/api/jobs/{quote(job, safe='')}"


def _tls_context(verify: str | bool) -> ssl.SSLContext:
    if isinstance(verify, str):
        where = {"capath" if os.path.isdir(verify) else "cafile": verify}
        return ssl.create_default_context(**where)  # type: ignore[arg-type]
    if verify and (folder := os.environ.get(TLS_VARIABLE)):
        context = ssl.create_default_context(cafile=os.path.join(folder, "ca.crt"))
        # The cluster's own authority vouches for it, under a name that a tunnel does not have.
        context.check_hostname = "SHOAL_TLS_SERVER_NAME" not in os.environ
        return context
    context = ssl.create_default_context()
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
