"""Reads a cluster's Secrets, and generates the token if the user brought none."""

from __future__ import annotations

import base64
import secrets

from shoal.protocol.channel import Tls
from shoal_operator.plan.pods import Problem
from shoal_operator.reconcile.gateway import Credentials
from shoal_operator.reconcile.kube import ApiError, Kube
from shoal_operator.render import names
from shoal_operator.render.storage import render_token_secret
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import Cluster

_REASON = "SecretUnusable"


async def load_credentials(
    kube: Kube, cluster: Cluster, known: Credentials | None
) -> Credentials | Problem:
    namespace, name = cluster.id.namespace, names.token_secret(cluster)
    auth = cluster.spec.auth_options
    secret = await kube.get("Secret", namespace, name)
    if secret is None and not auth.secret_name:
        # If the Secret was deleted by mistake, the running pods still hold its token.
        token = known.token if known else secrets.token_hex(32)
        try:
            secret = await kube.create(render_token_secret(cluster, token))
        except ApiError as error:
            if not error.is_refusal or error.code == 409:
                raise
            return Problem(_REASON, f"Secret {name} cannot be created: {error}")
    if secret is not None and not auth.secret_name and _is_left_over(secret, cluster):
        return Problem(_REASON, f"Secret {name} belongs to an earlier cluster of this name.")
    if problem := _lacks(secret, name, [auth.secret_key]):
        return problem
    token = _value(secret, auth.secret_key).decode(errors="replace")
    if not (token.isascii() and token.isprintable() and token == token.strip()):
        rule = "must be printable ASCII, with no line break or space at its end"
        return Problem(_REASON, f"The token in Secret {name} {rule}.")
    if cluster.spec.tls is None:
        return Credentials(token)

    name = cluster.spec.tls.secret_name
    secret = await kube.get("Secret", namespace, name)
    if problem := _lacks(secret, name, ["tls.crt", "tls.key", "ca.crt"]):
        return problem
    return Credentials(token, Tls(_value(secret, "ca.crt"), names.tls_server_name(cluster)))


def _is_left_over(secret: Json, cluster: Cluster) -> bool:
    """The garbage collector is about to delete it."""
    owners = secret["metadata"].get("ownerReferences", [])
    return any(each["kind"] == cluster.id.kind for each in owners) and not cluster.id.owns(secret)


def _lacks(secret: Json | None, name: str, keys: list[str]) -> Problem | None:
    if secret is None:
        return Problem(_REASON, f"Secret {name} does not exist.")
    missing = [key for key in keys if not _value(secret, key)]
    return Problem(_REASON, f"Secret {name} has no {', '.join(missing)}.") if missing else None


def _value(secret: Json | None, key: str) -> bytes:
    return base64.b64decode((secret or {}).get("data", {}).get(key, ""))
