"""What the operator last read of one cluster.

A watch event only marks a kind as stale: its content is never used, as a watch can miss a deletion.
So a cluster at rest costs no API call, while a pass that would write first reads it and its pods.
"""

from __future__ import annotations

import grpc

from shoal_operator.plan.backoff import Backoff
from shoal_operator.plan.job import TLS_FAILED, TOKEN_REFUSED
from shoal_operator.plan.pods import Pod, Problem, read_pod
from shoal_operator.plan.runtime import Runtime
from shoal_operator.reconcile.call_errors import call_problem
from shoal_operator.reconcile.credentials import load_credentials
from shoal_operator.reconcile.gateway import Credentials, Gateway
from shoal_operator.reconcile.kube import Kube
from shoal_operator.reconcile.templates import TemplateChecks
from shoal_operator.render import names
from shoal_operator.render.storage import was_handed_over
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import HEAD, Cluster

DEPENDENT_KINDS = ("Service", "PersistentVolumeClaim", "PodDisruptionBudget", "NetworkPolicy")
KINDS = frozenset({"ShoalCluster", "Pod", "Secret", *DEPENDENT_KINDS})
RESYNC_S = 300
SILENCE_S = 15  # a head that has just been replaced is not yet a problem


class ClusterView:
    def __init__(self) -> None:
        self.stale = set(KINDS)
        self.body: Json | None = None
        self.cluster: Cluster | None = None
        self.pods: list[Pod] = []
        self.credentials: Credentials | None = None
        self.secret_problem: Problem | None = None
        self.gateway: Gateway | None = None
        self.backoff = Backoff()
        self.writing_passes = 0  # in a row
        self.templates = TemplateChecks()
        self._dependents: dict[str, list[Json]] = {}
        self._resync_at = 0.0
        self._silent_since: float | None = None

    @property
    def dependents(self) -> list[Json]:
        return [body for bodies in self._dependents.values() for body in bodies]

    def expire(self, now: float) -> None:
        if now >= self._resync_at:
            self._resync_at = now + RESYNC_S
            self.stale |= KINDS

    def take(self, kind: str) -> bool:
        """Clears the mark before the read, so that an event during the read sets it again."""
        stale = kind in self.stale
        self.stale.discard(kind)
        return stale

    async def read_children(self, kube: Kube, cluster: Cluster) -> None:
        async def owned(kind: str) -> list[Json]:
            found = await kube.select(kind, cluster.id.namespace, names.selector(cluster.id))
            return [
                body for body in found if cluster.id.owns(body) or was_handed_over(body, cluster.id)
            ]

        # Secrets are not watched: that would take the right to list them all.
        if self.take("Secret") or self.secret_problem:
            loaded = await load_credentials(kube, cluster, self.credentials)
            self.secret_problem = loaded if isinstance(loaded, Problem) else None
            if isinstance(loaded, Credentials):
                self.credentials = loaded
        for kind in DEPENDENT_KINDS:
            if self.take(kind):
                self._dependents[kind] = await owned(kind)
        if self.take("Pod"):
            self.pods = [read_pod(body) for body in await owned("Pod")]

    async def ask_gateway(
        self, cluster: Cluster, now: float
    ) -> tuple[Runtime | None, Problem | None]:
        head = next((pod for pod in self.pods if pod.group == HEAD and pod.ready), None)
        if head is None or self.credentials is None:
            await self.disconnect()
            return None, None
        host = f"[{head.ip}]" if ":" in head.ip else head.ip
        target = f"{host}:{cluster.head.node.ports['client-port']}"
        # An outdated head still has the token, the certificate and the port that it started with.
        current = head.revision == cluster.head.revision
        gateway = self.gateway
        if (
            gateway
            and current
            and (gateway.target, gateway.credentials) != (target, self.credentials)
        ):
            await self.disconnect()
        self.gateway = self.gateway or Gateway(target, self.credentials)
        try:
            runtime = await self.gateway.runtime()
        except grpc.aio.AioRpcError as error:
            return None, self._explain(cluster, self.gateway, error, now)
        self._silent_since = None
        return runtime, None

    def _explain(
        self, cluster: Cluster, gateway: Gateway, error: grpc.aio.AioRpcError, now: float
    ) -> Problem | None:
        problem = call_problem(error, gateway.target, "GatewayUnreachable")
        self._silent_since = self._silent_since or now
        if problem.reason == TOKEN_REFUSED:
            advice = (
                f"It is the one in Secret {names.token_secret(cluster)}. If that was changed, "
                "suspend and resume the cluster."
            )
        elif now < self._silent_since + SILENCE_S:
            return None
        elif problem.reason == TLS_FAILED:
            advice = "Check the certificate's authority, name and dates."
        else:
            advice = "Check the head pod's log, and NetworkPolicies."
        if problem.reason != "GatewayUnreachable" or gateway.credentials.tls:
            self.stale.add("Secret")
        waiting = "Autoscaling, updates and jobs wait."
        return Problem(problem.reason, f"{problem.message} {waiting} {advice}")

    async def disconnect(self) -> None:
        gateway, self.gateway, self._silent_since = self.gateway, None, None
        if gateway is not None:
            await gateway.close()
