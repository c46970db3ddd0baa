"""Small questions about the cluster."""

from __future__ import annotations

from typing import Any

from shoal.lifecycle import connected
from shoal.model.ids import ip_of
from shoal.wire.messages.head import ActorRow, ListActors
from shoal.wire.sockets import outward_ip
from shoal.worker.session import session


def list_named_actors(all_namespaces: bool = False) -> list[Any]:
    """The names in this namespace, or dicts of `name` and `namespace` for all of them."""
    backend = connected()
    specs = [row.spec for row in backend.ask(ListActors(named_only=True), list[ActorRow])]
    if all_namespaces:
        return [{"namespace": spec.namespace, "name": spec.name} for spec in specs]
    return [spec.name for spec in specs if spec.namespace == backend.job.namespace]


def get_node_ip_address() -> str:
    return outward_ip() if session.backend is None else ip_of(session.backend.membership.node.id)
