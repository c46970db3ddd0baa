"""Asking a head to save a job's history, and telling how that has ended."""

from __future__ import annotations

import grpc

from shoal.protocol import jobs_pb2
from shoal_operator.plan.job_history import FAILED, SAVED, SAVING
from shoal_operator.reconcile.events import announce
from shoal_operator.reconcile.gateway import TIMEOUT_S, Gateway
from shoal_operator.reconcile.kube import Kube
from shoal_operator.spec.job import History
from shoal_operator.spec.objects import Identity
from shoal_operator.spec.status import HistoryStatus, JobStatus


async def ask_to_save(gateway: Gateway, submission_id: str, history: History) -> HistoryStatus:
    """Raises grpc.aio.AioRpcError if it is worth asking again."""
    request = jobs_pb2.SaveHistoryRequest(
        submission_id=submission_id, place=history.path, timeout_seconds=history.timeout_seconds
    )
    try:
        reply = await gateway.jobs.SaveHistory(request, timeout=TIMEOUT_S)
    except grpc.aio.AioRpcError as error:
        if error.code() == grpc.StatusCode.UNIMPLEMENTED:
            return HistoryStatus(state=FAILED, message="The cluster's image is too old for this.")
        if error.code() in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.NOT_FOUND):
            why = gateway.credentials.scrub(error.details() or "")
            return HistoryStatus(state=FAILED, message=why)
        raise
    state = SAVING if not reply.done else SAVED if reply.path else FAILED
    path, message = map(gateway.credentials.scrub, (reply.path, reply.message))
    return HistoryStatus(state=state, path=path, message=message)


async def announce_history(kube: Kube, job: Identity, before: JobStatus, status: JobStatus) -> None:
    """An Event outlasts a ShoalJob that deletes itself."""
    if (history := status.history) is not None and history != before.history:
        attempt = f"Attempt {status.attempt}"
        if history.state == SAVED:
            await announce(kube, job, "HistorySaved", f"{attempt}: {history.path}")
        elif history.state == FAILED:
            await announce(kube, job, "HistoryFailed", f"{attempt}: {history.message}", True)
