"""Running programs in a cluster, without staying connected to it."""

from shoal.job_submission.client import JobSubmissionClient
from shoal.job_submission.details import DriverInfo, JobDetails, JobInfo, JobStatus, JobType

__all__ = ["DriverInfo", "JobDetails", "JobInfo", "JobStatus", "JobSubmissionClient", "JobType"]
