"""What the operator last read of one cluster.

A watch event only marks a kind as stale: its content is never used, as a watch can miss a deletion.
So a cluster at rest costs no API call, while a pass that would write first reads it and its pods.
"""

from __future__ import annotations

from shoal_operator.plan.backoff import Backoff
from shoal_operator.plan.pods import Pod, Problem, read_pod
from shoal_operator.plan.runtime import Runtime
from shoal_operator.plan.takeover import take_over
from shoal_operator.reconcile.credentials import load_credentials
from shoal_operator.reconcile.gateway import Credentials, Gateway
from shoal_operator.reconcile.head_link import HeadLink
from shoal_operator.reconcile.kube import Kube
from shoal_operator.reconcile.rotation import TokenRotation
from shoal_operator.reconcile.schedulers import SCHEDULING, SchedulerView
from shoal_operator.reconcile.templates import TemplateChecks
from shoal_operator.render import names
from shoal_operator.render.storage import was_handed_over
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import HEAD, Cluster

DEPENDENT_KINDS = ("Service", "PersistentVolumeClaim", "PodDisruptionBudget", "NetworkPolicy")
KINDS = frozenset({"ShoalCluster", "Pod", "Secret", SCHEDULING, *DEPENDENT_KINDS})
RESYNC_S = 300


class ClusterView:
    def __init__(self) -> None:
        self.stale = set(KINDS)
        self.body: Json | None = None
        self.cluster: Cluster | None = None
        self.pods: list[Pod] = []
        self.credentials: Credentials | None = None
        self.secret_problem: Problem | None = None
        self.secret_warnings: list[str] = []
        self.link = HeadLink()
        self.rotation = TokenRotation()
        self.backoff = Backoff()
        self.writing_passes = 0  # in a row
        self.templates = TemplateChecks()
        self.schedulers = SchedulerView()
        self._dependents: dict[str, list[Json]] = {}
        self._resync_at = 0.0

    @property
    def gateway(self) -> Gateway | None:
        return self.link.gateway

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

    async def read_children(self, kube: Kube, cluster: Cluster, now: float) -> None:
        async def owned(kind: str) -> list[Json]:
            found = await kube.select(kind, cluster.id.namespace, names.selector(cluster.id))
            return [
                body for body in found if cluster.id.owns(body) or was_handed_over(body, cluster.id)
            ]

        for kind in DEPENDENT_KINDS:
            if self.take(kind):
                self._dependents[kind] = await owned(kind)
        if self.take("Pod"):
            self.pods = [read_pod(body) for body in await owned("Pod")]
        self.cluster = take_over(cluster, self.pods)
        # Secrets are not watched: that would take the right to list them all.
        if self.take("Secret") or self.secret_problem or self.link.doubts_secrets:
            loaded, self.secret_warnings = await load_credentials(
                kube, self.cluster, self.credentials, now
            )
            self.secret_problem = loaded if isinstance(loaded, Problem) else None
            if isinstance(loaded, Credentials):
                self.credentials = loaded

    async def ask_gateway(
        self, cluster: Cluster, now: float
    ) -> tuple[Runtime | None, Problem | None]:
        head = next((pod for pod in self.pods if pod.group == HEAD and pod.ready), None)
        if head is None or self.credentials is None:
            await self.link.disconnect()
            return None, None
        return await self.link.ask(cluster, head, self.credentials, now)

    async def rotate_token(self, kube: Kube, cluster: Cluster, step_s: int, now: float) -> None:
        if not self.secret_problem:
            if await self.rotation.advance(
                kube, cluster, self.pods, self.link.accepts, step_s, now
            ):
                self.stale.add("Secret")
