"""Has kopf watch the API server, and wakes the reconciler that each change concerns.

Only event handlers are used: kopf's other kinds write annotations and finalizers into the objects.
"""

from __future__ import annotations

from typing import Any

import kopf

from shoal_operator.reconcile.cluster_view import DEPENDENT_KINDS
from shoal_operator.reconcile.clusters import ClusterReconciler
from shoal_operator.reconcile.queue import WorkQueue
from shoal_operator.reconcile.resources import RESOURCES
from shoal_operator.render.names import CLUSTER_LABEL

_CHILD_KINDS = ("Pod", *DEPENDENT_KINDS)


def kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # it would take the right to list namespaces and CRDs
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.inactivity_timeout = 330
    settings.watching.connect_timeout = 30
    for kind in _CHILD_KINDS:
        resource = RESOURCES[kind]
        settings.watching.label_selectors[resource.api_version, resource.plural] = CLUSTER_LABEL
    return settings


def kopf_registry(
    clusters: ClusterReconciler, queues: dict[str, WorkQueue]
) -> kopf.OperatorRegistry:
    """A change wakes the object's own queue, and its owners'. `queues` has one for each kind."""

    async def on_event(*, body: kopf.Body, param: Any = None, **_: Any) -> None:
        meta = body["metadata"]
        for each in [{"kind": param, "name": meta["name"]}, *meta.get("ownerReferences", [])]:
            key = meta["namespace"], each["name"]
            if each["kind"] == "ShoalCluster":
                clusters.changed(key, param)
            elif each["kind"] in queues:
                queues[each["kind"]].add(key)

    registry = kopf.OperatorRegistry()
    kopf.on.login(registry=registry)(kopf.login_via_client)
    for kind in (*queues, *_CHILD_KINDS):
        resource = RESOURCES[kind]
        register = kopf.on.event(
            resource.api_version, resource.plural, id=kind, param=kind, registry=registry
        )
        register(on_event)
    return registry
