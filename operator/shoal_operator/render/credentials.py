"""How a pod gets the cluster's token and certificates: as files, which follow their Secrets."""

from __future__ import annotations

from shoal_operator.render import names, volumes
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import Cluster

TOKEN_FILE_VARIABLE = "SHOAL_TOKEN_FILE"
TLS_VARIABLE = "SHOAL_TLS_DIR"
ENCRYPTION_VARIABLE = "SHOAL_ENCRYPTION"

_TOKEN_DIR = "/etc/shoal/token"
_TLS_DIR = "/etc/shoal/tls"


def credential_variables(cluster: Cluster) -> list[Json]:
    values = {
        TOKEN_FILE_VARIABLE: f"{_TOKEN_DIR}/token",
        "SHOAL_ACCEPTED_TOKENS_FILE": f"{_TOKEN_DIR}/{names.ACCEPTED_KEY}",
    }
    if names.tls_secret(cluster):
        values |= {TLS_VARIABLE: _TLS_DIR, "SHOAL_TLS_SERVER_NAME": names.tls_server_name(cluster)}
    elif cluster.encryption == "Disabled":
        values[ENCRYPTION_VARIABLE] = "off"
    # The file beats the variable, which is for users' programs and for older images.
    token = {"name": names.token_secret(cluster), "key": cluster.spec.auth_options.secret_key}
    return [
        {"name": "SHOAL_TOKEN", "valueFrom": {"secretKeyRef": token}},
        *({"name": name, "value": value} for name, value in values.items()),
    ]


def mount_credentials(pod: Json, cluster: Cluster) -> None:
    def item(key: str, path: str, optional: bool) -> Json:
        source = {"name": names.token_secret(cluster), "items": [{"key": key, "path": path}]}
        return {"secret": source | {"optional": optional}}

    # Only these keys: a Secret of the user's may hold more.
    sources = [
        item(cluster.spec.auth_options.secret_key, "token", optional=False),
        item(names.ACCEPTED_KEY, names.ACCEPTED_KEY, optional=True),
    ]
    volumes.mount(pod, "shoal-token", _TOKEN_DIR, {"projected": {"sources": sources}})
    if name := names.tls_secret(cluster):
        items = [{"key": key, "path": key} for key in ("tls.crt", "tls.key", "ca.crt")]
        volumes.mount(pod, "shoal-tls", _TLS_DIR, {"secret": {"secretName": name, "items": items}})
