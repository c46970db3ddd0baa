"""Takes over a cluster from an operator that did not encrypt by default.

Its image may be of that operator's time. Such nodes would not understand a pod that had been given
certificates, and their clients could not verify one. So the image is noted, and for as long as the
head keeps it, pods are set up as they were. Another image starts a new cohort.
"""

from __future__ import annotations

import dataclasses

from msgspec.structs import replace

from shoal_operator.plan.pods import Pod
from shoal_operator.plan.runtime import Runtime
from shoal_operator.spec.objects import HEAD, Cluster


def take_over(cluster: Cluster, pods: list[Pod]) -> Cluster:
    status = cluster.status
    if status.encryption:  # this operator has been here
        return cluster
    # With no pod to tell by, a status that the earlier operator wrote tells.
    if not (any(not pod.cohort for pod in pods) if pods else status.endpoints):
        return cluster
    # The spec may have been edited already. If not, it is the better source: an admission webhook
    # may have rewritten the pod's image.
    edited = _outdated_heads(cluster, pods)
    image = edited[0].image if edited else cluster.head.image
    return dataclasses.replace(cluster, status=replace(status, inherited_image=image))


def mark_bygone(cluster: Cluster, pods: list[Pod], runtime: Runtime | None) -> list[Pod]:
    """Any cluster may run an image of that time, and another image is then likely a later Shoal."""
    leaving = any(head.image != cluster.head.image for head in _outdated_heads(cluster, pods))
    if leaving and runtime is not None and runtime.wire_version == 0:
        return [dataclasses.replace(pod, cohort="bygone") for pod in pods]
    return pods


def _outdated_heads(cluster: Cluster, pods: list[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.group == HEAD and pod.revision != cluster.head.revision]
