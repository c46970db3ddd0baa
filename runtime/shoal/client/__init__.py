"""Being a driver from outside the cluster, over gRPC. Nothing here is particular to Linux."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shoal.connecting.job_description import JobOptions
    from shoal.worker.backend import Backend


def connect_client(address: str, job: JobOptions) -> Backend:
    from shoal.client.backend import ClientBackend
    from shoal.connecting.job_description import job_spec

    return ClientBackend(address, job_spec(job, b""), job.quiet)
