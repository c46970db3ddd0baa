"""A ShoalCronJob. Its fields are those of a Kubernetes CronJob."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from shoal_operator.spec.crd import Kind, column
from shoal_operator.spec.fields import Count, InvalidSpec, Json, Section, doc, keyed_by
from shoal_operator.spec.job import JobSpec
from shoal_operator.spec.objects import Identity, check_job, read_as
from shoal_operator.spec.queueing import queue_labels
from shoal_operator.spec.schedule import Schedule, read_schedule
from shoal_operator.spec.status import Condition, Time


class TemplateMetadata(Section, frozen=True):
    labels: Annotated[dict[str, str], doc("Labels of each ShoalJob.")] = {}
    annotations: Annotated[dict[str, str], doc("Annotations of each ShoalJob.")] = {}


class TemplateSpec(JobSpec, frozen=True):
    # What a job may not change, a template may.
    rules = {rule: text for rule, text in JobSpec.rules.items() if "oldSelf" not in rule}


class JobTemplate(Section, frozen=True):
    spec: Annotated[TemplateSpec, doc("The spec of each ShoalJob.")]
    metadata: Annotated[TemplateMetadata, doc("The metadata of each.")] = TemplateMetadata()


class CronJobSpec(Section, frozen=True):
    schedule: Annotated[
        str,
        doc(
            "Five cron fields, a macro such as `@daily`, or `@every 1h30m`.",
            min_length=1,
            max_length=1024,
        ),
    ]
    job_template: Annotated[JobTemplate, doc("What each run is. A change affects later runs.")]
    time_zone: Annotated[
        str, doc("The schedule's time zone, such as `Europe/Paris`. UTC if left out.")
    ] = ""
    concurrency_policy: Annotated[
        Literal["Allow", "Forbid", "Replace"],
        doc("Whether a run starts beside an unfinished one, waits for its end, or deletes it."),
    ] = "Allow"
    starting_deadline_seconds: Annotated[
        Count | None, doc("A run that is later than this is skipped. No limit if left out.")
    ] = None
    suspend: Annotated[bool, doc("Starts no runs. Those that have started go on.")] = False
    successful_jobs_history_limit: Annotated[Count, doc("How many complete jobs are kept.")] = 3
    failed_jobs_history_limit: Annotated[Count, doc("How many failed jobs are kept.")] = 1


class JobReference(Section, frozen=True):
    name: Annotated[str, doc("The ShoalJob's name.")]
    uid: Annotated[str, doc("Its uid.")]


class CronJobStatus(Section, frozen=True):
    observed_generation: Annotated[int, doc("The generation that this status describes.")] = 0
    conditions: Annotated[
        list[Condition], doc("`Ready`, while runs start on time, or why not."), keyed_by("type")
    ] = []
    active: Annotated[list[JobReference], doc("The jobs that have not ended.")] = []
    last_schedule_time: Annotated[Time, doc("When the last run that started was due.")] = ""
    last_successful_time: Annotated[Time, doc("When a job last ended as `Complete`.")] = ""
    last_missed_time: Annotated[
        Time, doc("When the last run that missed `startingDeadlineSeconds` was due.")
    ] = ""
    next_schedule_time: Annotated[Time, doc("When the next run is due.")] = ""


@dataclass(frozen=True)
class CronJob:
    id: Identity
    spec: CronJobSpec
    schedule: Schedule
    job_spec: Json  # as the user wrote it
    labels: dict[str, str]  # those that concern queues


def read_cron_job(body: Json) -> CronJob:
    spec, schedule = _read_spec(body)
    job_spec = body["spec"]["jobTemplate"]["spec"]
    return CronJob(Identity.of(body), spec, schedule, job_spec, queue_labels(body))


def cron_job_status(body: Json) -> CronJobStatus:
    return msgspec.convert(body.get("status", {}), CronJobStatus)


def _read_spec(body: Json) -> tuple[CronJobSpec, Schedule]:
    spec = read_as(body.get("spec", {}), CronJobSpec, "spec")
    job, path = spec.job_template.spec, "spec.jobTemplate.spec"
    check_job(job, path)
    if job.job_id and job.cluster_selector:
        raise InvalidSpec(f"{path}.jobId would be taken after the first run. Leave it out.")
    return spec, read_schedule(spec.schedule, spec.time_zone)


_READY = '.status.conditions[?(@.type=="Ready")]'
CRON_JOB = Kind(
    "ShoalCronJob",
    "Creates a ShoalJob on a schedule, as a Kubernetes CronJob creates Jobs.",
    CronJobSpec,
    CronJobStatus,
    [
        column("Schedule", ".spec.schedule"),
        column("Timezone", ".spec.timeZone"),
        column("Status", f"{_READY}.reason"),
        column("Last schedule", ".status.lastScheduleTime", "date"),
        column("Next", ".status.nextScheduleTime"),
        column("Age", ".metadata.creationTimestamp", "date"),
        column("Message", f"{_READY}.message") | {"priority": 1},
    ],
    _read_spec,
)
