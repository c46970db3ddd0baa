"""What a pass has learned about a ShoalJob, from Kubernetes and from the head."""

from __future__ import annotations

from dataclasses import dataclass, field

from shoal_operator.plan import submitters
from shoal_operator.plan.pods import Problem
from shoal_operator.plan.runtime import Submission
from shoal_operator.render.site import Site
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import Job
from shoal_operator.spec.status import HistoryStatus

HEAD_UNREACHABLE, TOKEN_REFUSED, TLS_FAILED = "HeadUnreachable", "TokenRefused", "TlsFailed"
SILENCES = (HEAD_UNREACHABLE, TOKEN_REFUSED, TLS_FAILED)
SUBMISSION_REFUSED = "SubmissionRefused"


@dataclass(frozen=True)
class HeadReport:
    cluster_id: str
    submission: Submission | None


@dataclass(frozen=True)
class JobObservation:
    # The job's own ShoalClusters, or those that it selects.
    clusters: list[Json] = field(default_factory=list)
    head: HeadReport | None = None  # None unless the attempt's cluster has answered
    refusal: Problem | None = None  # of the job's cluster or of its submission, in this pass
    silence: Problem | None = None  # why the head did not answer, if it was called
    output: str | None = None  # the end of the attempt's output, as it was last read
    pod_is_deleted: bool = False  # the entrypoint's
    # Read before the head, so one that has ended has no submission that is yet to be seen.
    submitter_jobs: list[submitters.Submitter] = field(default_factory=list)
    history: HistoryStatus | None = None  # what the head says, if it was asked to save it
    site: Site = field(default_factory=Site)


def attempt_cluster(job: Job, clusters: list[Json]) -> Json | None:
    """The cluster of the current attempt, if it is there."""
    living = [body for body in clusters if "deletionTimestamp" not in body["metadata"]]
    if job.cluster_spec is None and not job.status.cluster_id:
        return living[0] if len(living) == 1 else None
    return next((b for b in living if b["metadata"]["name"] == job.status.cluster_name), None)
