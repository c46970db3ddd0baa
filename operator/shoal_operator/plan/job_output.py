"""What a ShoalJob's status keeps of its attempts' output, which outlives their clusters.

Every change of a status is stored and sent to all who watch it, so a running attempt's output is
written only now and then. It is always written with the news that the attempt has ended.
"""

from __future__ import annotations

from msgspec.structs import replace

from shoal_operator.plan.runtime import ACTIVE
from shoal_operator.spec.fields import epoch_seconds, timestamp
from shoal_operator.spec.status import EarlierAttempt, JobStatus

OUTPUT_BYTES = 16 * 1024
_EARLIER_OUTPUT_BYTES = 4 * 1024
_EARLIER_MESSAGE_CHARS = 500
_EARLIER_ATTEMPTS = 20
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 2.0, 30.0


def has_final_output(status: JobStatus) -> bool:
    return bool(status.output_time) and status.job_status not in ("", *ACTIVE)


def with_output(before: JobStatus, status: JobStatus, output: str | None, now: float) -> JobStatus:
    """`output` is the latest that was read of the attempt in `before`, if any was."""
    if output is not None and _is_due(before, status, output, now):
        kept = {"output": _end_of(output, OUTPUT_BYTES), "output_time": timestamp(now)}
        before = replace(before, **kept)
        if status.attempt == before.attempt:
            status = replace(status, **kept)
    if before.attempt in (0, status.attempt):
        return status
    ended = EarlierAttempt(
        attempt=before.attempt,
        job_id=before.job_id,
        pod_name=before.pod_name,
        reason=before.reason,
        message=before.message.partition("\n")[0][:_EARLIER_MESSAGE_CHARS],
        exit_code=before.exit_code,
        output=_end_of(before.output, _EARLIER_OUTPUT_BYTES),
        history=before.history,
    )
    # The first failure is often the cause of the others.
    first, *later = *before.earlier_attempts, ended
    return replace(status, earlier_attempts=[first, *later[1 - _EARLIER_ATTEMPTS :]])


def _is_due(before: JobStatus, status: JobStatus, output: str, now: float) -> bool:
    if not before.output_time:
        return True
    if _end_of(output, OUTPUT_BYTES) == before.output:
        return False
    if (status.reason, status.job_status) != (before.reason, before.job_status):
        return True
    age_s = now - epoch_seconds(before.attempt_start_time)
    pause_s = min(max(age_s / 10, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)
    return now >= epoch_seconds(before.output_time) + pause_s


def _end_of(text: str, size_bytes: int) -> str:
    return text.encode()[-size_bytes:].decode(errors="ignore")
