"""PodDisruptionBudgets."""

from __future__ import annotations

from shoal_operator.render import names
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import HEAD, Identity, digest


def render_budget(cluster: Identity, group: str, min_available: int, runs_job: bool) -> Json:
    if group == HEAD:
        name = names.head_pod(cluster)
    else:
        # Cluster a-b with group c and cluster a with group b-c need different names.
        name = names.dns_label(f"{cluster.name}-{group}", f"-{digest([cluster.name, group], 6)}")
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": names.metadata(cluster, name),
        "spec": {
            "selector": {"matchLabels": names.selector(cluster, group)},
            # maxUnavailable needs an owner with a scale subresource, which a list of groups lacks.
            "minAvailable": min_available,
            # A node that has lost its head is not ready, and its entrypoint runs on.
            "unhealthyPodEvictionPolicy": "IfHealthyBudget" if runs_job else "AlwaysAllow",
        },
    }
