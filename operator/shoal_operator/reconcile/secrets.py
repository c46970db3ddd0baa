"""Reads and writes the contents of Secrets."""

from __future__ import annotations

import base64

from shoal_operator.reconcile.kube import Kube
from shoal_operator.render import names
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import Identity


def files_of(secret: Json | None) -> dict[str, bytes]:
    return {key: base64.b64decode(value) for key, value in (secret or {}).get("data", {}).items()}


def notes_of(secret: Json | None) -> dict[str, str]:
    return dict(secret["metadata"].get("annotations", {})) if secret else {}


def is_left_over(secret: Json, cluster: Identity) -> bool:
    """From an earlier cluster of this name. The garbage collector is about to delete it."""
    owners = secret["metadata"].get("ownerReferences", [])
    return any(each["kind"] == cluster.kind for each in owners) and not cluster.owns(secret)


async def create(
    kube: Kube, cluster: Identity, name: str, files: dict[str, bytes], notes: dict[str, str]
) -> Json:
    metadata = names.metadata(cluster, name) | {"annotations": notes}
    body = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": _encode(files)}
    return await kube.create(body)


async def change(kube: Kube, secret: Json, files: dict[str, bytes], notes: dict[str, str]) -> Json:
    """In one write, which fails if the Secret has changed since it was read."""
    metadata = secret["metadata"] | {"annotations": notes_of(secret) | notes}
    data = secret.get("data", {}) | _encode(files)
    return await kube.update(secret | {"metadata": metadata, "data": data})


def _encode(files: dict[str, bytes]) -> dict[str, str]:
    return {key: base64.b64encode(value).decode() for key, value in files.items()}
