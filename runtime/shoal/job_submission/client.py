"""`JobSubmissionClient`"""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from shoal.calling.options import ACTOR_OPTIONS, check_options
from shoal.job_submission.details import JobDetails, JobRequest, JobStatus
from shoal.job_submission.outages import patiently
from shoal.model import settings
from shoal.model.resources import CPU, GPU, MEMORY
from shoal.runtime_env.uploads import upload
from shoal.wire import sockets

if TYPE_CHECKING:
    from shoal.job_submission.over_grpc import GrpcJobs
    from shoal.job_submission.over_http import HttpJobs

_ADDRESS_VARIABLES = ("SHOAL_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")


class JobSubmissionClient:
    """Raises ConnectionError if the cluster cannot be used, and RuntimeError if it refuses.

    Calls that read or stop a job first wait for a head that is being replaced.
    """

    def __init__(
        self,
        address: str | None = None,
        create_cluster_if_needed: bool = False,
        cookies: dict[str, Any] | None = None,
        metadata: dict[str, str] | None = None,
        headers: dict[str, Any] | None = None,
        verify: str | bool | None = True,
    ) -> None:
        """`address` is shoal://HOST:10001 or http://HOST:8265.

        Without one: SHOAL_ADDRESS, then the cluster on this machine.
        """
        if create_cluster_if_needed:
            raise ValueError("Shoal does not support the option create_cluster_if_needed.")
        address, headers = find_address(address), dict(headers or {})
        if cookies:
            headers["Cookie"] = "; ".join(f"{name}={value}" for name, value in cookies.items())
        self._metadata = dict(metadata or {})
        self._jobs: GrpcJobs | HttpJobs
        if address.startswith(("http://", "https://")):
            from shoal.job_submission import over_http

            self._jobs = over_http.HttpJobs(address, headers, True if verify is None else verify)
        else:
            from shoal.job_submission import over_grpc

            if headers or verify not in (True, None):
                text = "headers, cookies and verify have an effect only with an HTTP address."
                warnings.warn(text, stacklevel=2)
            self._jobs = over_grpc.GrpcJobs(address)

    def get_address(self) -> str:
        return self._jobs.address

    def submit_job(
        self,
        *,
        entrypoint: str,
        job_id: str | None = None,
        runtime_env: dict[str, Any] | None = None,
        metadata: dict[str, str] | None = None,
        submission_id: str | None = None,
        entrypoint_num_cpus: float | None = None,
        entrypoint_num_gpus: float | None = None,
        entrypoint_memory: int | None = None,
        entrypoint_resources: dict[str, float] | None = None,
        entrypoint_label_selector: dict[str, str] | None = None,
    ) -> str:
        """Start a shell command, and return its submission id at once.

        Local paths in `runtime_env` are uploaded. `job_id` is an older name for `submission_id`.
        """
        options = {
            "name": submission_id or job_id or None,
            "num_cpus": entrypoint_num_cpus,
            "num_gpus": entrypoint_num_gpus,
            "memory": entrypoint_memory,
            "resources": entrypoint_resources,
            "label_selector": entrypoint_label_selector,
        }
        check_options(options, ACTOR_OPTIONS, "jobs")
        if not isinstance(entrypoint, str):
            raise TypeError(f"entrypoint must be a shell command as a string, not {entrypoint!r}.")
        metadata = {**self._metadata, **(metadata or {}), **_assigned(submission_id or job_id)}
        for name, value in metadata.items():
            if not isinstance(name, str) or not isinstance(value, str):
                raise TypeError(f"metadata must map strings to strings, not {name!r} to {value!r}.")
        own = {CPU: entrypoint_num_cpus, GPU: entrypoint_num_gpus, MEMORY: entrypoint_memory}
        request = JobRequest(
            entrypoint,
            submission_id or job_id or "",
            upload(runtime_env or {}, self._jobs.store),
            metadata,
            {name: amount for name, amount in own.items() if amount} | (entrypoint_resources or {}),
            entrypoint_label_selector or {},
        )
        return self._jobs.submit(request)

    def get_job_info(self, job_id: str) -> JobDetails:
        return patiently(lambda: self._jobs.get(job_id))

    def get_job_status(self, job_id: str) -> JobStatus:
        return self.get_job_info(job_id).status

    def list_jobs(self) -> list[JobDetails]:
        return patiently(self._jobs.list_all)

    def stop_job(self, job_id: str) -> bool:
        """Returns without waiting. False if it had ended already."""
        return patiently(lambda: self._jobs.stop(job_id))

    def delete_job(self, job_id: str) -> bool:
        """Forget a job that has ended, and its logs."""
        return self._jobs.delete(job_id)

    def get_job_logs(self, job_id: str) -> str:
        return patiently(lambda: self._jobs.logs(job_id))

    def tail_job_logs(self, job_id: str) -> AsyncIterator[str]:
        """All its output, as it comes, until it has ended."""
        return self._jobs.follow(job_id)


def _assigned(submission_id: str | None) -> dict[str, str]:
    """The metadata that the operator has for the job which this pod was made to submit."""
    if not submission_id or submission_id != os.environ.get("RAY_JOB_SUBMISSION_ID"):
        return {}
    return dict(json.loads(os.environ.get("SHOAL_JOB_METADATA") or "{}"))


def find_address(address: str | None) -> str:
    """With a scheme, whether it was given as a gateway's, a dashboard's or a head's."""
    if address in (None, "", "auto"):
        address = next(filter(None, map(os.environ.get, _ADDRESS_VARIABLES)), "auto")
    if not isinstance(address, str):
        raise TypeError(f"address must be a string, not {type(address).__name__}.")
    if "://" in address:
        if not address.startswith(("shoal://", "ray://", "http://", "https://")):
            raise ValueError(f"{address!r} must start with shoal://, http:// or https://.")
        return address
    if sys.platform == "linux":
        from shoal.launch import registry

        heads = [node for node in registry.running_nodes() if node.is_head]
        for node in sorted(heads, key=lambda node: node.started_by != "cli"):
            if address == node.dashboard_url:
                return f"http://{address}"
            if address == "auto" or registry.nodes_of([node], address):
                if node.client_address:
                    return f"shoal://{node.client_address}"
                if node.dashboard_url:
                    return f"http://{node.dashboard_url}"
    if address == "auto":
        raise ConnectionError(
            "No Shoal cluster that takes jobs is running on this machine. Start one with "
            "`shoal start --head`, or give an address."
        )
    host, port = sockets.parse_address(address, settings.DEFAULT_CLIENT_PORT)
    if port == settings.DEFAULT_HEAD_PORT:
        port = settings.DEFAULT_CLIENT_PORT
    scheme = "http" if port == settings.DEFAULT_DASHBOARD_PORT else "shoal"
    return f"{scheme}://{sockets.format_address(host, port)}"
