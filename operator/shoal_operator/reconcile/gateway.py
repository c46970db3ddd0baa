"""The operator's side of a cluster's admin and jobs services."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import grpc

from shoal.protocol import admin_pb2, admin_pb2_grpc, jobs_pb2, jobs_pb2_grpc, serve_pb2_grpc
from shoal.protocol.channel import Tls, open_aio_channel
from shoal_operator.plan.entrypoints import ON_HEAD
from shoal_operator.plan.job_observation import HeadReport
from shoal_operator.plan.runtime import (
    ClusterEvent,
    Demand,
    Node,
    PendingGroup,
    Runtime,
    Shape,
    Submission,
    WorkerKind,
)
from shoal_operator.plan.submitters import submission_metadata
from shoal_operator.reconcile.text import TAIL_BYTES, OutputTail, printable
from shoal_operator.spec.objects import Job

TIMEOUT_S = 5


@dataclass(frozen=True)
class Credentials:
    token: str = field(repr=False)
    tls: Tls | None = None
    accepted: tuple[str, ...] = field(default=(), repr=False)  # other tokens, in a rotation

    def scrub(self, text: str) -> str:
        """For text that a pod wrote: a program can print its environment."""
        text = printable(text)
        for token in (self.token, *self.accepted):
            text = text.replace(token, "[token]")
        return text


class Gateway:
    """Every method raises grpc.aio.AioRpcError when the call fails."""

    def __init__(self, target: str, credentials: Credentials) -> None:
        self.target, self.credentials = target, credentials
        # The target is a pod, which a proxy for the outside world cannot reach.
        options = [("grpc.enable_http_proxy", 0)]
        self._channel = open_aio_channel(target, credentials.token, credentials.tls, options)
        self._admin = admin_pb2_grpc.AdminStub(self._channel)
        self.jobs = jobs_pb2_grpc.JobsStub(self._channel)
        self.serve = serve_pb2_grpc.ServeStub(self._channel)

    async def close(self) -> None:
        # A job's pass may be using it. Its call must time out first: a call that is cancelled
        # raises CancelledError, which would end the queue's worker with the job in its hands.
        await self._channel.close(2 * TIMEOUT_S)

    async def runtime(self) -> Runtime:
        state = await self._state()
        request = jobs_pb2.ListJobsRequest(active_only=True)
        jobs = await self.jobs.ListJobs(request, timeout=TIMEOUT_S)
        living = [node for node in state.nodes if node.state != admin_pb2.Node.DEAD]
        return Runtime(
            nodes={node.name: _node(node) for node in living},
            demand=list(map(_demand, state.demand)),
            placement_groups=[
                PendingGroup(
                    each.strategy, list(map(_shape, each.bundles)), tuple(each.placed_node_ids)
                )
                for each in state.pending_placement_groups
            ],
            requested=list(map(_demand, state.requested)),
            active_jobs=list(map(self._submission, jobs.jobs)),
            wire_version=state.wire_version,
            cluster_id=state.cluster_id,
            last_error=state.last_error_event,
        )

    async def errors(self, after: int, limit: int) -> list[ClusterEvent]:
        request = admin_pb2.ListEventsRequest(after=after, severity="ERROR", limit=limit)
        reply = await self._admin.ListEvents(request, timeout=TIMEOUT_S)
        return [
            ClusterEvent(each.number, each.time, each.kind, self.credentials.scrub(each.message))
            for each in reply.events
        ]

    async def drain_if_idle(self, node_id: str) -> bool:
        request = admin_pb2.DrainNodeRequest(
            node_id=node_id, reason="the autoscaler found it idle", only_if_idle=True
        )
        return (await self._admin.DrainNode(request, timeout=TIMEOUT_S)).accepted

    async def expect_workers(
        self, kinds: list[WorkerKind], sizes: dict[str, int] | None = None
    ) -> None:
        told = None if sizes is None else admin_pb2.GroupSizes(replicas=sizes)
        request = admin_pb2.ExpectWorkersRequest(sizes=told)
        for kind in kinds:
            request.kinds.add(resources=kind.resources, labels=kind.labels, more=kind.more)
        await self._admin.ExpectWorkers(request, timeout=TIMEOUT_S)

    async def report(self, submission_id: str) -> HeadReport:
        request = jobs_pb2.GetJobRequest(submission_id=submission_id)
        try:
            submission = self._submission(await self.jobs.GetJob(request, timeout=TIMEOUT_S))
        except grpc.aio.AioRpcError as error:
            if error.code() != grpc.StatusCode.NOT_FOUND:
                raise
            submission = None
        # Asked second, so that a head which lost its journal in between is not taken for the old.
        state = await self._state()
        for node in state.nodes:
            if submission is not None and node.id == submission.node_id:
                submission = replace(submission, pod_name=node.name)
        return HeadReport(state.cluster_id, submission)

    async def read_output(self, submission_id: str, tail: OutputTail) -> None:
        request = jobs_pb2.GetJobLogsRequest(
            submission_id=submission_id, offset=tail.offset, tail_bytes=TAIL_BYTES
        )
        async for chunk in self.jobs.GetJobLogs(request, timeout=TIMEOUT_S):
            tail.add(chunk.offset, chunk.data)
        tail.finish_reading(self.credentials.scrub)

    async def submit(self, job: Job, submission_id: str, on_head: bool) -> None:
        request = jobs_pb2.SubmitJobRequest(
            submission_id=submission_id,
            entrypoint=job.spec.entrypoint,
            runtime_env_json=job.spec.runtime_env_json(),
            metadata=submission_metadata(job),
            entrypoint_resources=(ON_HEAD if on_head else {}) | job.spec.resources(),
        )
        await self.jobs.SubmitJob(request, timeout=TIMEOUT_S)

    async def stop(self, submission_id: str) -> None:
        request = jobs_pb2.StopJobRequest(submission_id=submission_id)
        await self.jobs.StopJob(request, timeout=TIMEOUT_S)

    async def _state(self) -> admin_pb2.ClusterState:
        request = admin_pb2.GetClusterStateRequest()
        return await self._admin.GetClusterState(request, timeout=TIMEOUT_S)

    def _submission(self, job: jobs_pb2.Job) -> Submission:
        return Submission(
            id=job.submission_id,
            status=jobs_pb2.Job.Status.Name(job.status),
            message=self.credentials.scrub(job.message),
            exit_code=job.exit_code if job.HasField("exit_code") else None,
            node_id=job.node_id,
            metadata=dict(job.metadata),
            interrupted=job.interrupted,
        )


def _node(node: admin_pb2.Node) -> Node:
    return Node(
        id=node.id,
        name=node.name,
        total=dict(node.total),
        free=dict(node.free),
        gpu_free=tuple(node.gpu_free),
        labels=dict(node.labels),
        draining=node.state == admin_pb2.Node.DRAINING,
        idle_s=node.idle_seconds,
        owns_references=node.owns_references,
        has_clients=bool(node.client_sessions),
    )


def _demand(demand: admin_pb2.Demand) -> Demand:
    return Demand(_shape(demand.shape), demand.count, tuple(map(_shape, demand.fallbacks)))


def _shape(shape: admin_pb2.Shape) -> Shape:
    return Shape(dict(shape.resources), tuple(sorted(shape.label_selector.items())))
