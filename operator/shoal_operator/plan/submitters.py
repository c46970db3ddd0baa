"""Submissions that the operator does not make itself: a submitter's, or a person's.

Once the head has the submission, the head alone says how the job goes: a submitter that is evicted
or fails after that changes nothing. Shoal's client marks a submitter's submission with its ShoalJob
and with the journal that the attempt was given to, and the head refuses one for another journal. So
a submitter that is retried starts nothing twice.
"""

from __future__ import annotations

from dataclasses import dataclass

from shoal_operator.plan.actions import Apply, Delete
from shoal_operator.plan.entrypoints import ON_HEAD, needs_head_pod
from shoal_operator.plan.pods import Problem, read_pod
from shoal_operator.plan.runtime import Submission
from shoal_operator.render.site import Site
from shoal_operator.render.submitter import render_submitter, submitter_name
from shoal_operator.spec.fields import Json, epoch_seconds
from shoal_operator.spec.objects import Job, read_cluster
from shoal_operator.spec.status import JobStatus

# A submission's metadata names its ShoalJob, so that it is stopped when that is deleted.
OWNER_NAME, OWNER_UID = "shoal.dev/job", "shoal.dev/job-uid"
_JOURNAL = "shoal.dev/cluster-id"
_LAST_STEPS_S = 60


@dataclass(frozen=True)
class Submitter:
    name: str
    body: Json  # a Kubernetes Job
    outcome: str  # Complete, Failed, or nothing yet
    trouble: str


def read_submitter(body: Json, pods: list[Json]) -> Submitter:
    conditions = body.get("status", {}).get("conditions", [])
    holding = {each["type"]: each for each in conditions if each["status"] == "True"}
    outcome = next((kind for kind in ("Complete", "Failed") if kind in holding), "")
    trouble = holding.get("Failed", {}).get("message", "")
    for pod in sorted(map(read_pod, pods), key=lambda pod: pod.created):
        trouble = pod.trouble.message if pod.trouble else trouble
    name = body["metadata"]["name"]
    if not (pods or outcome):
        trouble = f"It has no pod. If that lasts, see `kubectl describe job {name}`."
    return Submitter(name, body, outcome, trouble)


def submission_metadata(job: Job) -> dict[str, str]:
    return job.spec.metadata | {OWNER_NAME: job.id.name, OWNER_UID: job.id.uid}


def is_ours(job: Job, submission: Submission) -> bool:
    """A person's submission has no mark, nor has one that a submitter made with `curl`."""
    if job.spec.mode == "InteractiveMode":
        return True
    unmarked = job.spec.mode == "K8sJobMode" and OWNER_UID not in submission.metadata
    return unmarked or submission.metadata.get(OWNER_UID) == job.id.uid


def current_submitter(job: Job, submitters: list[Submitter]) -> Submitter | None:
    name = submitter_name(job.id, job.status.attempt)
    return next((each for each in submitters if each.name == name), None)


def start_submitter(job: Job, cluster: Json, site: Site) -> Apply:
    metadata = submission_metadata(job) | {_JOURNAL: job.status.cluster_id}
    resources = (ON_HEAD if needs_head_pod(job.spec, cluster) else {}) | job.spec.resources()
    body = render_submitter(job, read_cluster(cluster), metadata, resources, site)
    return Apply(body, exists=False)


def why_unsubmitted(job: Job, submitter: Submitter) -> Problem:
    title = f"The submitter, Job {submitter.name},"
    if submitter.outcome == "Failed":
        return Problem("SubmissionFailed", f"{title} failed. {submitter.trouble}")
    if submitter.outcome:
        return Problem(
            "SubmissionFailed",
            f"{title} ended, but the cluster has no job with the id {job.status.job_id!r}. Its "
            "command must pass --submission-id=$RAY_JOB_SUBMISSION_ID.",
        )
    return Problem("Submitting", f"{title} has yet to submit it. {submitter.trouble}")


def awaits_submitter(status: JobStatus, submitters: list[Submitter], now: float) -> bool:
    """It may have the last lines to print, or results to fetch, before the cluster goes."""
    running = any(not each.outcome for each in submitters) and bool(status.job_status)
    return running and now < epoch_seconds(status.end_time) + _LAST_STEPS_S


def dismiss_submitters(job: Job, submitters: list[Submitter], has_cluster: bool) -> list[Delete]:
    """One that could submit what is no longer wanted goes. One that has ended stays for its log."""
    current, phase = current_submitter(job, submitters), job.status.job_deployment_status
    follows = phase in ("Complete", "Failed") and job.status.job_status and has_cluster
    return [
        Delete(each.body)
        for each in submitters
        if each is not current or not (each.outcome or phase == "Running" or follows)
    ]
