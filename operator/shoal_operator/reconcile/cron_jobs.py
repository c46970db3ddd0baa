"""Reconciles ShoalCronJobs."""

from __future__ import annotations

import time

from shoal_operator.plan.cron_job import CronPlan, is_held, plan_cron_job
from shoal_operator.reconcile.events import announce
from shoal_operator.reconcile.kube import ApiError, Kube
from shoal_operator.reconcile.queue import Key, WorkQueue
from shoal_operator.render import names
from shoal_operator.spec.cron_job import CRON_JOB, cron_job_status
from shoal_operator.spec.fields import Json, to_json
from shoal_operator.spec.objects import Identity
from shoal_operator.spec.status import find


class CronJobReconciler:
    def __init__(self, kube: Kube) -> None:
        self.queue = WorkQueue(CRON_JOB.name, self.reconcile)
        self._kube = kube

    async def reconcile(self, key: Key) -> float | None:
        body = await self._kube.get(CRON_JOB.name, *key)
        if body is None or "deletionTimestamp" in body["metadata"]:
            return None
        cron = Identity.of(body)
        found = await self._kube.select("ShoalJob", cron.namespace, names.selector(cron))
        jobs, now = [job for job in found if cron.owns(job)], time.time()
        plan = plan_cron_job(body, jobs, now)
        if refusal := await self._perform(cron, plan):
            plan = plan_cron_job(body, jobs, now, refusal)
        await self._report(body, plan)
        return plan.again_in_s and max(now + plan.again_in_s - time.time(), 0)

    async def _perform(self, cron: Identity, plan: CronPlan) -> str:
        """Returns why the new job was refused, if it was."""
        for job in plan.expired:
            await self._delete(cron, job, "it is beyond the history limit")
        if plan.created is None:
            return ""
        try:
            if plan.replaced:  # no job is given up for one that cannot be made
                await self._kube.create(plan.created, dry_run=True)
            for job in plan.replaced:
                await self._delete(cron, job, "the next run replaces it")
            await self._kube.create(plan.created)
        except ApiError as error:
            if not error.is_refusal:
                raise
            return str(error)
        name = plan.created["metadata"]["name"]
        await announce(self._kube, cron, "SuccessfulCreate", f"Created ShoalJob {name}")
        return ""

    async def _delete(self, cron: Identity, job: Json, why: str) -> None:
        name, uid = job["metadata"]["name"], job["metadata"]["uid"]
        await self._kube.delete("ShoalJob", cron.namespace, name, uid)
        await announce(self._kube, cron, "SuccessfulDelete", f"Deleted ShoalJob {name}: {why}")

    async def _report(self, body: Json, plan: CronPlan) -> None:
        cron, before = Identity.of(body), cron_job_status(body)
        if plan.status != before:
            await self._kube.set_status(body, to_json(plan.status))
        old, new = (find(each.conditions, "Ready") for each in (before, plan.status))
        if plan.warning:
            await announce(self._kube, cron, plan.warning.reason, plan.warning.message, True)
        elif new and new.message and not (old and old.message == new.message):
            await announce(
                self._kube, cron, new.reason, new.message, new.reason != "JobAlreadyActive"
            )


async def waits_for_its_cron_job(kube: Kube, job: Json) -> bool:
    meta = job["metadata"]
    for owner in meta.get("ownerReferences", []):
        if owner["kind"] == CRON_JOB.name:
            body = await kube.get(CRON_JOB.name, meta["namespace"], owner["name"])
            # One that is gone, or would not find this job, will never note it.
            if body and "deletionTimestamp" not in body["metadata"]:
                cron = Identity.of(body)
                listed = names.selector(cron).items() <= meta.get("labels", {}).items()
                return listed and cron.owns(job) and is_held(body, job)
    return False
