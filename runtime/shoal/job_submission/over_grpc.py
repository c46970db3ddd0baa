"""Jobs through a gateway's gRPC port."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, TypeVar

import grpc

from shoal.client.crowds import past_a_crowd
from shoal.client.endpoint import Endpoint, is_unproved
from shoal.job_submission.conversion import OutputText, details_of, summary_of
from shoal.job_submission.details import JobDetails, JobRequest
from shoal.job_submission.outages import PAUSE_S, Outage
from shoal.model.settings import MIB
from shoal.protocol import jobs_pb2 as pb
from shoal.protocol.client_pb2 import HasPackageRequest, PackageChunk
from shoal.protocol.client_pb2_grpc import PackagesStub
from shoal.protocol.jobs_pb2_grpc import JobsStub

_TIMEOUT_S = 60.0
_REFUSALS = (
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.FAILED_PRECONDITION,
)


T = TypeVar("T")


class GrpcJobs:
    def __init__(self, address: str) -> None:
        self._endpoint = Endpoint(address)
        self.address = f"shoal://{self._endpoint.target}"
        request = pb.ListJobsRequest(active_only=True)
        self._ask(lambda jobs: jobs.ListJobs(request, timeout=_TIMEOUT_S), repeatable=True)

    def _ask(self, ask: Callable[[JobsStub], T], repeatable: bool = False) -> T:
        call = partial(self._endpoint.call, lambda channel: ask(JobsStub(channel)))
        with self._explained():
            return past_a_crowd(call, repeatable)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            if error.code() in _REFUSALS:
                raise RuntimeError(error.details()) from None
            raise self._endpoint.explain(error) from None

    def store(self, name: str, file: IO[bytes]) -> None:
        def chunks() -> Iterator[PackageChunk]:
            yield PackageChunk(name=name, size_bytes=os.fstat(file.fileno()).st_size)
            while data := file.read(MIB):
                yield PackageChunk(data=data)

        def is_there(channel: grpc.Channel) -> bool:
            question = HasPackageRequest(name=name)
            return PackagesStub(channel).HasPackage(question, timeout=_TIMEOUT_S).found

        with self._explained():
            if not past_a_crowd(partial(self._endpoint.call, is_there), repeatable=True):
                PackagesStub(self._endpoint.channel()).PutPackage(chunks())

    def submit(self, job: JobRequest) -> str:
        request = pb.SubmitJobRequest(
            submission_id=job.submission_id,
            entrypoint=job.entrypoint,
            runtime_env_json=json.dumps(job.runtime_env),
            metadata=job.metadata,
            entrypoint_resources=job.resources,
            entrypoint_label_selector=job.label_selector,
        )
        reply = self._ask(lambda jobs: jobs.SubmitJob(request, timeout=_TIMEOUT_S))
        if not reply.created:
            raise RuntimeError(f"A job with the id {job.submission_id!r} already exists.")
        return reply.job.submission_id

    def get(self, job: str) -> JobDetails:
        request = pb.GetJobRequest(submission_id=job)
        found = self._ask(lambda jobs: jobs.GetJob(request, timeout=_TIMEOUT_S))
        return details_of(summary_of(found))

    def list_all(self) -> list[JobDetails]:
        reply = self._ask(lambda jobs: jobs.ListJobs(pb.ListJobsRequest(), timeout=_TIMEOUT_S))
        return [details_of(summary_of(job)) for job in reply.jobs]

    def stop(self, job: str) -> bool:
        request = pb.StopJobRequest(submission_id=job)
        return self._ask(lambda jobs: jobs.StopJob(request, timeout=_TIMEOUT_S)).stopped

    def delete(self, job: str) -> bool:
        request = pb.DeleteJobRequest(submission_id=job)
        self._ask(lambda jobs: jobs.DeleteJob(request, timeout=_TIMEOUT_S))
        return True

    def logs(self, job: str) -> str:
        def read(jobs: JobsStub) -> str:
            chunks, output = jobs.GetJobLogs(pb.GetJobLogsRequest(submission_id=job)), OutputText()
            return "".join([output.read(each.offset, each.data) for each in chunks]) + output.rest()

        return self._ask(read)

    async def follow(self, job: str) -> AsyncIterator[str]:
        """Resumes where it broke off."""
        output, outage = OutputText(), Outage()
        while True:
            async with self._endpoint.open_aio_channel() as channel:
                stub: Any = JobsStub(channel)
                try:
                    # A job may be silent for hours, so this is the sign that the way is open.
                    await stub.GetJob(pb.GetJobRequest(submission_id=job), timeout=_TIMEOUT_S)
                    outage.end()
                    request = pb.GetJobLogsRequest(
                        submission_id=job, follow=True, offset=output.offset
                    )
                    async for chunk in stub.GetJobLogs(request):
                        yield output.read(chunk.offset, chunk.data)
                    break
                except grpc.RpcError as error:
                    if error.code() in _REFUSALS:
                        raise RuntimeError(error.details()) from None
                    why = self._endpoint.explain(error)
                    if is_unproved(error):  # so far: a new head may have another certificate
                        self._endpoint.try_another_way()
                        why = ConnectionError(str(why))
                    outage.bear(why)
            await asyncio.sleep(PAUSE_S)
        if rest := output.rest():
            yield rest
