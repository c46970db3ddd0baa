"""The few Kubernetes calls that the operator makes, on plain JSON and each with a timeout."""

from __future__ import annotations

import asyncio
import json
import math
import time
from collections.abc import AsyncIterator
from typing import Any

from kubernetes.aio import client, config

from shoal_operator import metrics
from shoal_operator.reconcile.resources import RESOURCES, kind_of
from shoal_operator.spec.fields import API_VERSION, Json, timestamp
from shoal_operator.spec.objects import Identity

FIELD_MANAGER = "shoal-operator"
TIMEOUT_S = 30
LONGEST_EVENT = 1024
_LAST_WRITES_S = 5
_WATCH_S = 300


class ApiError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code

    @property
    def is_refusal(self) -> bool:
        """The request itself is at fault, and not the moment at which it was sent."""
        return self.code in (400, 403, 409, 422) or "webhook" in str(self)


class Kube:
    def __init__(self, api: Any) -> None:
        self._api = api
        self._writes_end_at, self._finished = math.inf, False
        self._writes: set[asyncio.Task[Json]] = set()
        self._doubtful_until = 0.0  # a write that got no answer may be made until then

    @classmethod
    async def connect(cls) -> Kube:
        settings = client.Configuration()
        try:
            config.load_incluster_config(settings)
        except config.ConfigException:
            await config.load_kube_config(client_configuration=settings)
        # As in kopf. Looking for proxies and a .netrc on every call costs as much as the call.
        settings.client_session_kwargs = {"trust_env": False}
        return cls(client.ApiClient(settings))

    async def close(self) -> None:
        await self._api.close()

    def limit_writes(self, deadline: float) -> None:
        """The API server drops a write that it has not made by then, on time.monotonic()."""
        self._writes_end_at = deadline

    async def finish_writes(self) -> bool:
        """Refuses new ones, and waits for those under way. False if one may yet be made."""
        self._finished = True
        if self._writes:
            await asyncio.wait(self._writes, timeout=_LAST_WRITES_S)
        return not self._writes and time.monotonic() >= self._doubtful_until

    async def get(self, kind: str, namespace: str, name: str) -> Json | None:
        try:
            return await self._call("GET", kind, namespace, name)
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    async def select(
        self, kind: str, namespace: str | None, labels: dict[str, str], **query: str
    ) -> list[Json]:
        query["labelSelector"] = ",".join(f"{key}={value}" for key, value in labels.items())
        listing = await self._call("GET", kind, namespace, query=query)
        return [{"kind": kind} | item for item in listing["items"]]

    async def watch(self, kind: str, namespace: str, label: str) -> AsyncIterator[Json]:
        """Yields what has the label, and then each that changes, for some minutes."""
        query = {"watch": "true", "labelSelector": label, "timeoutSeconds": str(_WATCH_S)}
        url, headers = await self._request("GET", kind, namespace, "", query, "json")
        limit_s = _WATCH_S + TIMEOUT_S
        answer = await self._api.call_api("GET", url, headers, None, _request_timeout=limit_s)
        async with answer.response as response:
            if response.status >= 300:
                raise ApiError(response.status, f"{response.status} {response.reason}")
            rest = b""
            async for data in response.content.iter_any():  # a line may outgrow aiohttp's limit
                *lines, rest = (rest + data).split(b"\n")
                for event in map(json.loads, lines):
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], event["object"]["message"])
                    yield event["object"]

    async def create(self, body: Json, dry_run: bool = False) -> Json:
        query = {"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict"}
        query |= {"dryRun": "All"} if dry_run else {}
        return await self._call(
            "POST", body["kind"], body["metadata"]["namespace"], "", body, query
        )

    async def update(self, body: Json) -> Json:
        """Fails with 409 if the object has changed since `body` was read."""
        meta, query = body["metadata"], {"fieldManager": FIELD_MANAGER}
        return await self._call("PUT", body["kind"], meta["namespace"], meta["name"], body, query)

    async def apply(self, owner: Identity, body: Json, exists: bool) -> None:
        """Never takes over an object that belongs to someone else."""
        kind, name = kind_of(body), body["metadata"]["name"]
        if not exists:
            found = await self.get(kind, owner.namespace, name)
            if found is not None and not owner.owns(found):
                raise ApiError(409, f"it exists, and does not belong to this {owner.kind}")
        query = {"fieldManager": FIELD_MANAGER, "force": "true", "fieldValidation": "Strict"}
        try:
            await self._call("PATCH", kind, owner.namespace, name, body, query, "apply-patch+yaml")
        except ApiError as error:
            # The API server answers 500 to an apply with a field that the schema lacks.
            if "failed to create typed patch object" in str(error):
                raise ApiError(400, str(error)) from None
            raise

    async def delete(self, kind: str, namespace: str, name: str, uid: str) -> None:
        # By default the pods of a Job would stay.
        options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        try:
            await self._call("DELETE", kind, namespace, name, options)
        except ApiError as error:
            if error.code not in (404, 409):  # gone, or a newer object of that name
                raise

    async def set_status(self, body: Json, status: Json) -> Json:
        """Fails with 409 if the object has changed since `body` was read."""
        meta = body["metadata"]
        name, query = f"{meta['name']}/status", {"fieldManager": FIELD_MANAGER}
        changed = body | {"status": status}
        return await self._call("PUT", kind_of(body), meta["namespace"], name, changed, query)

    async def post_event(
        self, about: Identity, reason: str, message: str, warning: bool, now: float, key: str = ""
    ) -> None:
        """Fails with 409 if there is one with this `key` already."""
        prefix = about.name[:50].rstrip("-.") + "-"
        subject = {"kind": about.kind, "name": about.name, "namespace": about.namespace}
        event = {
            "metadata": {"name": prefix + key} if key else {"generateName": prefix},
            "involvedObject": subject | {"apiVersion": API_VERSION, "uid": about.uid},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:LONGEST_EVENT],
            "source": {"component": FIELD_MANAGER},
            "count": 1,
            "firstTimestamp": timestamp(now),
            "lastTimestamp": timestamp(now),
        }
        await self._call("POST", "Event", about.namespace, "", event)

    async def _call(
        self,
        method: str,
        kind: str,
        namespace: str | None,
        name: str = "",
        body: Json | None = None,
        query: dict[str, str] | None = None,
        content: str = "json",
    ) -> Json:
        query = query or {}
        if kind != "Lease":
            metrics.API_REQUESTS.labels("DRY_RUN" if "dryRun" in query else method).inc()
        if method == "GET" or "dryRun" in query or kind == "Lease":
            return await self._send(method, kind, namespace, name, body, query, content)
        now = time.monotonic()
        limit_s = min(self._writes_end_at - now, TIMEOUT_S)
        if self._finished or limit_s < 0.001:
            raise TimeoutError("this replica's term is over")
        query = query | {"timeout": f"{limit_s:.3f}s"}

        def ended(write: asyncio.Task[Json]) -> None:
            self._writes.remove(write)
            if write.cancelled() or not isinstance(write.exception(), ApiError | None):
                self._doubtful_until = max(self._doubtful_until, now + limit_s)

        write = asyncio.create_task(self._send(method, kind, namespace, name, body, query, content))
        self._writes.add(write)
        write.add_done_callback(ended)
        # Only the answer tells when a write is over, so it is awaited even if its caller is gone.
        return await asyncio.shield(write)

    async def _send(
        self,
        method: str,
        kind: str,
        namespace: str | None,
        name: str,
        body: Json | None,
        query: dict[str, str],
        content: str,
    ) -> Json:
        url, headers = await self._request(method, kind, namespace, name, query, content)
        response = await self._api.call_api(method, url, headers, body, _request_timeout=TIMEOUT_S)
        data = await response.read()
        if response.status >= 300:
            try:
                message = json.loads(data)["message"]
            except (ValueError, KeyError):
                message = f"{response.status} {response.reason}"
            raise ApiError(response.status, message)
        answer: Json = json.loads(data)
        for item in answer.get("items") or [answer]:
            # A third of an object's size, and the server keeps them when a write has none.
            item.get("metadata", {}).pop("managedFields", None)
        return answer

    async def _request(
        self,
        method: str,
        kind: str,
        namespace: str | None,
        name: str,
        query: dict[str, str],
        content: str,
    ) -> tuple[str, dict[str, str]]:
        resource = RESOURCES[kind]
        root = "api" if resource.api_version == "v1" else "apis"
        scope = f"namespaces/{namespace}" if namespace else ""
        parts = (root, resource.api_version, scope, resource.plural, name)
        _, url, headers, _, _ = await self._api.param_serialize(
            method,
            "/" + "/".join(filter(None, parts)),
            query_params=list(query.items()),
            header_params={"Accept": "application/json", "Content-Type": f"application/{content}"},
            auth_settings=["BearerToken"],
        )
        return url, headers
