"""Makes a Kubernetes Event of each error in a cluster's own list of events, once.

The status says how far that has got. An operator that ends before it has written the status posts
the same Event again, under the same name, which the API server refuses.
"""

from __future__ import annotations

import aiohttp
import grpc

from shoal_operator.plan.runtime import ClusterEvent, Runtime
from shoal_operator.reconcile.events import log
from shoal_operator.reconcile.gateway import Gateway
from shoal_operator.reconcile.kube import LONGEST_EVENT, ApiError, Kube
from shoal_operator.spec.objects import Identity

EVENTS_PER_PASS = 20


async def relay_errors(
    kube: Kube, about: Identity, gateway: Gateway, runtime: Runtime, last: str
) -> str:
    """Takes and returns `status.lastEvent`. What fails is left for a later pass."""
    cluster_id, _, number = last.partition("/")
    after = int(number) if cluster_id == runtime.cluster_id and number.isdecimal() else 0
    if runtime.last_error <= after:
        return last
    try:
        for event in await gateway.errors(after, EVENTS_PER_PASS):
            await _post(kube, about, runtime.cluster_id, event)
            last = f"{runtime.cluster_id}/{event.number}"
    except (grpc.aio.AioRpcError, ApiError, aiohttp.ClientError, TimeoutError) as error:
        log.warning("The events of %s/%s wait: %s", about.namespace, about.name, error)
    return last


async def _post(kube: Kube, about: Identity, cluster_id: str, event: ClusterEvent) -> None:
    reason, message = event.kind.title().replace("_", ""), event.message
    hint = f" See `shoal get cluster-event {event.number}`."
    if len(message) > (room := LONGEST_EVENT - len(hint)):
        message = f"{message[: room - 3]}..."
    key = f"{cluster_id}-{event.number}"
    try:
        await kube.post_event(about, reason, message + hint, True, event.time, key)
    except ApiError as error:
        if not error.is_refusal:
            raise
        if error.code == 409:
            return
        log.warning("An Event was lost: %s", error)
    log.warning("%s %s/%s: %s: %r", about.kind, about.namespace, about.name, reason, event.message)
