"""The ShoalJob of one run of a ShoalCronJob."""

from __future__ import annotations

from shoal_operator.render import names
from shoal_operator.spec.cron_job import CronJob
from shoal_operator.spec.fields import API_VERSION, Json, epoch_seconds, timestamp

SCHEDULED_ANNOTATION = "shoal.dev/scheduled-time"


def render_job(cron: CronJob, due: int) -> Json:
    # Named for its time, so that a create that is sent again makes no second job.
    minutes, seconds = divmod(due, 60)
    suffix = f"-{minutes}-{seconds:02}" if seconds else f"-{minutes}"
    metadata = names.metadata(cron.id, names.object_name(cron.id.name, suffix))
    written = cron.spec.job_template.metadata
    metadata["labels"] = cron.labels | written.labels | metadata["labels"]
    metadata["annotations"] = written.annotations | {SCHEDULED_ANNOTATION: timestamp(due)}
    return {
        "apiVersion": API_VERSION,
        "kind": "ShoalJob",
        "metadata": metadata,
        "spec": cron.job_spec,
    }


def scheduled_time(job: Json) -> int | None:
    """None for a job that someone made by hand."""
    try:
        return int(epoch_seconds(job["metadata"].get("annotations", {})[SCHEDULED_ANNOTATION]))
    except (KeyError, ValueError):
        return None
