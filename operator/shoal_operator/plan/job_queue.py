"""What its cluster's place in a queue means for a ShoalJob.

The Workload is the cluster's. So an attempt that is preempted hands its cluster on to the next,
which keeps its turn, and cannot escape what Kueue or an administrator has decided about it.
"""

from __future__ import annotations

from msgspec.structs import replace

from shoal_operator.spec.fields import Json, epoch_seconds, timestamp
from shoal_operator.spec.objects import Job, cluster_status
from shoal_operator.spec.queueing import PREEMPTED, QUEUE_LABEL, admission, waits_its_turn
from shoal_operator.spec.status import Condition, JobStatus, holds

QUEUED_POLL_S = 60.0  # a change of the job's own cluster wakes it sooner


class Place:
    def __init__(self, cluster: Json | None) -> None:
        self._conditions = cluster_status(cluster or {}).conditions
        self.admitted: Condition | None = admission(self._conditions)
        self.waits = waits_its_turn(self._conditions)

    @property
    def message(self) -> str:
        return self.admitted.message if self.admitted else ""

    @property
    def has_lost_head(self) -> bool:
        return self.waits and not holds(self._conditions, "HeadReady")

    def timed(self, status: JobStatus, now: float) -> JobStatus:
        """Stops the deadlines' clocks while the cluster waits."""
        if self.waits:
            return replace(status, queued_since=status.queued_since or timestamp(now))
        if not status.queued_since:
            return status
        total_s = status.queued_seconds + max(0, int(now - epoch_seconds(status.queued_since)))
        status = replace(status, queued_since="", queued_seconds=total_s)
        starting = status.job_deployment_status in ("Initializing", "Waiting")
        return replace(status, attempt_start_time=timestamp(now)) if starting else status

    def is_handed_on(self, status: JobStatus) -> bool:
        blameless = status.reason in (PREEMPTED, "Interrupted")
        return (
            self.admitted is not None and status.job_deployment_status == "Retrying" and blameless
        )

    def is_given_up(self, job: Job) -> bool:
        """Whether the cluster of a job that has ended would take quota that nobody asked it to."""
        if self.admitted is None or job.cluster_spec is None:
            return False
        timed = job.spec.shutdown_after_job_finishes or job.spec.deletion_strategy is not None
        return not timed or self.admitted.status != "True"

    def misplaced_label(self, job: Job) -> str:
        if QUEUE_LABEL in job.labels and job.cluster_spec is None and self.admitted is None:
            return f"Its label {QUEUE_LABEL} has no effect: the selected cluster is in no queue."
        return ""
