"""Becoming a driver of the cluster that `init` has chosen."""

from __future__ import annotations

import os
import warnings
from functools import partial
from typing import TYPE_CHECKING, Any

from shoal import runtime_env
from shoal.calling.options import check_name
from shoal.connecting.job_description import (
    JOB_RUNTIME_ENV_VARIABLE,
    NODE_ID_VARIABLE,
    job_spec,
)
from shoal.connecting.job_options import JobOptions
from shoal.launch.addresses import CLIENT_SCHEMES, HTTP_SCHEMES, address_from_environment
from shoal.launch.spawn import NodeProcess
from shoal.model.settings import Settings
from shoal.model.specs import Scope
from shoal.wire.credentials import Credentials
from shoal.wire.sockets import format_address
from shoal.worker.session import session

if TYPE_CHECKING:
    from shoal.worker.backend import Backend
    from shoal.worker.driver import Driver

# A program that sets these expects a cluster of that size, which an existing one is not.
_SIZES = ("num_cpus", "num_gpus", "resources", "labels", "object_store_memory", "system_config")


def connect(
    address: str, process: NodeProcess | None, node_options: dict[str, Any], job: JobOptions
) -> tuple[Backend, str]:
    """Returns the connection, and the URL of the dashboard if the cluster is this program's own."""
    if address.startswith(HTTP_SCHEMES):
        from shoal.launch.discovery import address_for_driver

        address = address_for_driver(address)
    if not address.startswith(CLIENT_SCHEMES):
        from shoal.launch.linux import raise_file_limit

        raise_file_limit()  # a driver has a link to each actor and worker that it calls
    if job.namespace is not None:
        check_name("namespace", job.namespace)
    runtime_env.check(job.runtime_env)
    dashboard_url = ""
    backend: Backend
    if process is not None:
        import shoal.worker.driver  # noqa: F401  # while the node starts; not in a client

        started = process.wait_until_started()
        for text in started.warnings:
            warnings.warn(text, stacklevel=3)
        credentials = Credentials(started.token, started.security)
        dashboard_url = started.dashboard_url
        backend = _attach(bytes.fromhex(started.node_id), credentials, job, cluster_is_own=True)
    else:
        _refuse_node_options(address, node_options)
        if address.startswith(CLIENT_SCHEMES):
            from shoal.client.backend import ClientBackend

            backend = ClientBackend(address, job_spec(job, b""), job.quiet)
        else:
            backend = _attach_to_cluster(address, job)
    session.backend = backend
    try:
        inherited = os.environ.get(JOB_RUNTIME_ENV_VARIABLE, "")
        session.scope = Scope(runtime_env.merge(inherited, job.runtime_env, backend))
    except BaseException:
        session.backend = None
        backend.close()
        raise
    if job.log_format is not None:
        from shoal.worker import structured_logs

        structured_logs.configure(job.log_format)
    return backend, dashboard_url


def _refuse_node_options(address: str, options: dict[str, Any]) -> None:
    for name in options:
        if name in _SIZES:
            raise ValueError(
                f"{name} describes a new cluster, and cannot be given when connecting to the one "
                f'at {address}. Leave it out, or pass address="local".'
            )
        warnings.warn(f"{name} has no effect when connecting to a running cluster.", stacklevel=4)


def _attach_to_cluster(address: str, job: JobOptions) -> Driver:
    from shoal.launch.discovery import find_cluster
    from shoal.launch.registry import is_here
    from shoal.wire.head_session import await_head, check_python
    from shoal.wire.messages.head import ClusterState, GetCluster, GetIdentity, Identity

    head, credentials = find_cluster(address)
    own = os.environ.get(NODE_ID_VARIABLE)
    # A submitted job outlives its head, and waits for the next as its node does.
    is_submitted = own and address in ("auto", address_from_environment())
    patience_s = Settings().head_reconnect_timeout_ms / 1000 if is_submitted else 0.0
    check_python(await_head(head, credentials, GetIdentity(), Identity, patience_s))
    cluster: ClusterState = await_head(head, credentials, GetCluster(), ClusterState, patience_s)
    for row in sorted(cluster.nodes, key=lambda row: (row.info.id.hex() != own, row.load.draining)):
        if row.alive and is_here(row.info.id):
            return _attach(row.info.id, credentials, job, cluster_is_own=False)
    where = format_address(*head)
    raise ConnectionError(
        f"The cluster at {where} has no node on this machine. Connect as a client, with "
        f"shoal://{format_address(head[0], 10001)}, or run `shoal start --address {where}` here."
    )


def _attach(
    node_id: bytes, credentials: Credentials, job: JobOptions, cluster_is_own: bool
) -> Driver:
    from shoal.worker.driver import Driver

    return Driver(node_id, credentials, partial(job_spec, job), job.quiet, cluster_is_own)
