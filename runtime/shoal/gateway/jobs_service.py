"""The Jobs service: submitted jobs over gRPC."""

from __future__ import annotations

from collections.abc import AsyncIterator

from shoal.gateway.jobs.histories import Histories
from shoal.gateway.jobs.submissions import Submissions
from shoal.gateway.rpc import Context, errors_as_status
from shoal.job_submission.conversion import message_of
from shoal.model.json_text import read_json
from shoal.model.settings import MAX_SUBMISSION_BYTES
from shoal.protocol import jobs_pb2 as pb
from shoal.protocol.jobs_pb2_grpc import JobsServicer


class JobsService(JobsServicer):
    def __init__(self, jobs: Submissions, histories: Histories) -> None:
        self._jobs = jobs
        self._histories = histories

    async def SubmitJob(self, request: pb.SubmitJobRequest, context: Context) -> pb.SubmitJobReply:
        async with errors_as_status(context):
            if (size_bytes := request.ByteSize()) > MAX_SUBMISSION_BYTES:
                raise ValueError(
                    f"The submission has {size_bytes} bytes, and the limit is "
                    f"{MAX_SUBMISSION_BYTES}. Put large data in the working_dir."
                )
            try:
                runtime_env = read_json(request.runtime_env_json or "{}")
            except ValueError as error:
                raise ValueError(f"The runtime environment cannot be read: {error}") from None
            job, created = await self._jobs.submit(
                request.entrypoint,
                request.submission_id,
                runtime_env,
                request.metadata,
                request.entrypoint_resources,
                request.entrypoint_label_selector,
            )
        return pb.SubmitJobReply(job=message_of(job), created=created)

    async def GetJob(self, request: pb.GetJobRequest, context: Context) -> pb.Job:
        async with errors_as_status(context):
            return message_of(await self._jobs.get(request.submission_id))

    async def ListJobs(self, request: pb.ListJobsRequest, context: Context) -> pb.ListJobsReply:
        async with errors_as_status(context):
            jobs = await self._jobs.list_all(request.active_only)
        return pb.ListJobsReply(jobs=map(message_of, jobs))

    async def GetJobLogs(
        self, request: pb.GetJobLogsRequest, context: Context
    ) -> AsyncIterator[pb.JobLogChunk]:
        job, start = request.submission_id, request.offset
        async with errors_as_status(context):
            if request.tail_bytes:
                start = max(start, await self._jobs.log_size_bytes(job) - request.tail_bytes)
            async for offset, chunk in self._jobs.logs_with_offsets(job, request.follow, start):
                yield pb.JobLogChunk(data=chunk, offset=offset)

    async def StopJob(self, request: pb.StopJobRequest, context: Context) -> pb.StopJobReply:
        async with errors_as_status(context):
            return pb.StopJobReply(stopped=await self._jobs.stop(request.submission_id))

    async def DeleteJob(self, request: pb.DeleteJobRequest, context: Context) -> pb.DeleteJobReply:
        async with errors_as_status(context):
            await self._jobs.delete(request.submission_id)
        return pb.DeleteJobReply()

    async def SaveHistory(
        self, request: pb.SaveHistoryRequest, context: Context
    ) -> pb.SaveHistoryReply:
        async with errors_as_status(context):
            job, timeout_s = request.submission_id, request.timeout_seconds
            outcome = await self._histories.save(job, request.place, timeout_s)
        if outcome is None:
            return pb.SaveHistoryReply()
        return pb.SaveHistoryReply(done=True, path=outcome.path, message=outcome.message)
