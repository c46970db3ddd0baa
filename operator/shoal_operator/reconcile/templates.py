"""Asks the API server, by a dry run, whether it would take a group's pods."""

from __future__ import annotations

from shoal_operator.plan.backoff import Backoff
from shoal_operator.plan.pods import Pod, Problem
from shoal_operator.plan.status import INVALID_SPEC
from shoal_operator.reconcile.kube import ApiError, Kube
from shoal_operator.render.pods import render_pod
from shoal_operator.render.site import Site
from shoal_operator.spec.objects import Cluster, Group


class TemplateChecks:
    """One cluster's verdicts. A pass is final; a refusal is asked again, as a policy can change."""

    def __init__(self) -> None:
        self._passed: set[tuple[str, str]] = set()

    async def refusals(
        self,
        kube: Kube,
        cluster: Cluster,
        pods: list[Pod],
        backoff: Backoff,
        site: Site,
        now: float,
    ) -> dict[str, Problem]:
        self._passed &= {(group.name, group.revision) for group in cluster.groups}
        self._passed |= {(pod.group, pod.revision) for pod in pods}
        refusals = {}
        for group in cluster.groups:
            key = f"template/{group.name}"
            if (group.name, group.revision) in self._passed:
                continue
            problem = backoff.problem(key)
            if backoff.allows(key, now):
                problem = await _dry_run(kube, cluster, group, site)
                if problem is None:
                    self._passed.add((group.name, group.revision))
                    backoff.clear(key)
                else:
                    backoff.fail(key, problem, now)
            if problem is not None:
                refusals[group.name] = problem
        return refusals


async def _dry_run(kube: Kube, cluster: Cluster, group: Group, site: Site) -> Problem | None:
    try:
        await kube.create(render_pod(cluster, group, site), dry_run=True)
    except ApiError as error:
        if not error.is_refusal:
            raise
        # A name in use and a full quota say nothing of the template, and an update frees both.
        if error.code == 409 or "exceeded quota" in str(error):
            return None
        invalid = error.code in (400, 422) and "webhook" not in str(error)
        return Problem(INVALID_SPEC if invalid else "PodRefused", f"{group.title}: {error}")
    return None
