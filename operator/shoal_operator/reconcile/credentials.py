"""Reads a cluster's Secrets. Makes those that the user did not bring, and renews certificates."""

from __future__ import annotations

from secrets import token_hex

from shoal.protocol.channel import Tls
from shoal_operator.plan.pods import Problem
from shoal_operator.plan.renewal import Files, renew_authority, renew_certificate
from shoal_operator.reconcile import secrets
from shoal_operator.reconcile.gateway import Credentials
from shoal_operator.reconcile.kube import ApiError, Kube
from shoal_operator.render import names
from shoal_operator.render.certificates import host_names
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import Cluster

_CHANGED_AT = "shoal.dev/changed-at"
_TLS_FILES = ["tls.crt", "tls.key", "ca.crt"]


class _Unusable(Exception):
    pass


async def load_credentials(
    kube: Kube, cluster: Cluster, known: Credentials | None, now: float
) -> tuple[Credentials | Problem, list[str]]:
    """Also returns warnings."""
    warnings: list[str] = []
    try:
        token, others = await _tokens(kube, cluster, known)
        name = names.tls_secret(cluster)
        if name is None:
            return Credentials(token, None, others), warnings
        secret = await kube.get("Secret", cluster.id.namespace, name)
        if cluster.encryption == "Managed":
            _check_ours(secret, cluster)
            try:
                secret = await _renew(kube, cluster, name, secret, now)
            except _Unusable as error:
                if secret is None:
                    raise
                # The certificates that are there have months left, and the cluster goes on.
                warnings.append(f"The certificates cannot be renewed. {error}")
        ca_pem = _require(secret, name, _TLS_FILES)["ca.crt"]
    except _Unusable as error:
        return Problem("SecretUnusable", str(error)), warnings
    return Credentials(token, Tls(ca_pem, names.tls_server_name(cluster)), others), warnings


async def _tokens(
    kube: Kube, cluster: Cluster, known: Credentials | None
) -> tuple[str, tuple[str, ...]]:
    name, auth = names.token_secret(cluster), cluster.spec.auth_options
    secret = await kube.get("Secret", cluster.id.namespace, name)
    if secret is None and not auth.secret_name:
        # If the Secret was deleted by mistake, the running pods still hold its token.
        token = known.token if known else token_hex(32)
        notes = {names.ROTATION_ANNOTATION: cluster.rotation_request}
        secret = await _write(kube, cluster, name, None, {auth.secret_key: token.encode()}, notes)
    if secret is not None and not auth.secret_name and secrets.is_left_over(secret, cluster.id):
        raise _Unusable(f"Secret {name} belongs to an earlier cluster of this name.")
    files = _require(secret, name, [auth.secret_key])
    token = files[auth.secret_key].decode(errors="replace")
    if not (token.isascii() and token.isprintable() and token == token.strip()):
        rule = "must be printable ASCII, with no line break or space at its end"
        raise _Unusable(f"The token in Secret {name} {rule}.")
    accepted = files.get(names.ACCEPTED_KEY, b"").decode(errors="replace").splitlines()
    return token, tuple(filter(None, map(str.strip, accepted)))


async def _renew(kube: Kube, cluster: Cluster, name: str, secret: Json | None, now: float) -> Json:
    # The authority has a Secret of its own, which no pod names and so no kubelet can read.
    keeper_name = names.authority_secret(cluster.id)
    keeper = await kube.get("Secret", cluster.id.namespace, keeper_name)
    _check_ours(keeper, cluster)
    authority = renew_authority(secrets.files_of(keeper), now)
    await _write(kube, cluster, keeper_name, keeper, authority.files("ca"), {})

    written = secrets.notes_of(secret).get(_CHANGED_AT, "")
    changed_at = int(written) if written.isdecimal() else 0
    hosts = host_names(cluster)
    files = renew_certificate(secrets.files_of(secret), changed_at, authority, hosts, now)
    return await _write(kube, cluster, name, secret, files, {_CHANGED_AT: str(int(now))})


async def _write(
    kube: Kube,
    cluster: Cluster,
    name: str,
    secret: Json | None,
    files: Files,
    notes: dict[str, str],
) -> Json:
    """Unless it holds these files already."""
    try:
        if secret is None:
            return await secrets.create(kube, cluster.id, name, files, notes)
        if files.items() <= secrets.files_of(secret).items():
            return secret
        return await secrets.change(kube, secret, files, notes)
    except ApiError as error:
        if not error.is_refusal or error.code == 409:
            raise
        verb = "created" if secret is None else "changed"
        raise _Unusable(f"Secret {name} cannot be {verb}: {error}") from None


def _check_ours(secret: Json | None, cluster: Cluster) -> None:
    if secret is not None:
        meta, labels = secret["metadata"], names.MANAGED_BY | names.selector(cluster.id)
        if secrets.is_left_over(secret, cluster.id):
            raise _Unusable(f"Secret {meta['name']} belongs to an earlier cluster of this name.")
        if not (cluster.id.owns(secret) or labels.items() <= meta.get("labels", {}).items()):
            raise _Unusable(f"Secret {meta['name']} exists, and does not belong to this cluster.")


def _require(secret: Json | None, name: str, keys: list[str]) -> Files:
    if secret is None:
        raise _Unusable(f"Secret {name} does not exist.")
    files = secrets.files_of(secret)
    if missing := [key for key in keys if not files.get(key)]:
        raise _Unusable(f"Secret {name} has no {', '.join(missing)}.")
    return files
