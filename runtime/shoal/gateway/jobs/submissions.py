"""Submitting, following and stopping jobs. All state is the head's; this only caches it.

Methods raise UnknownJobError, ValueError for a bad request, and ConnectionError while the head is
away. Records of claims and endings are keyed by the supervisor's id, so an id that is deleted and
used again starts clean.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any, TypeVar

from shoal.gateway.head_access import HeadAccess
from shoal.gateway.jobs import launching
from shoal.model.settings import MIB
from shoal.model.specs import JobSpec
from shoal.wire import job_records as records
from shoal.wire.job_records import Claim, Ending, Record, Submission
from shoal.wire.job_summaries import JobSummary, describe_wait, of_submission
from shoal.wire.messages import head as api
from shoal.wire.messages.leases import Cause

R = TypeVar("R", bound=Record)

ENDED_JOBS_KEPT = 1000
ENDED_LOG_BYTES_KEPT = 256 * MIB
_MEANT_FOR = "shoal.dev/cluster-id"  # a key of the metadata
_TEND_S = 2.0
_FOLLOW_S = 0.1
_NOT_RESTARTED = "A submitted job runs only once: submit it again. A ShoalJob does that by itself."


class UnknownJobError(LookupError):
    pass


class JobStillActiveError(ValueError):
    pass


class _Known:
    def __init__(self, submission: Submission) -> None:
        self.submission = submission
        self.key = submission.actor_id
        self.claim: Claim | None = None
        self.ending: Ending | None = None
        self.launched = False
        self.driver: JobSpec | None = None
        self.driver_is_final = False
        self.log_pages: int | None = None  # counted once it has ended


class Submissions:
    def __init__(self, head: HeadAccess) -> None:
        self._ask = head.request
        self._known: dict[str, _Known] = {}

    async def submit(
        self,
        entrypoint: str,
        submission_id: str = "",
        runtime_env: Mapping[str, Any] | None = None,
        metadata: Mapping[str, str] | None = None,
        resources: Mapping[str, float] | None = None,
        label_selector: Mapping[str, str] | None = None,
    ) -> tuple[JobSummary, bool]:
        """Returns the job, and whether it is new. If not, nothing was started."""
        submission_id = submission_id or f"shoalsubmit_{os.urandom(8).hex()}"
        metadata, resources = metadata or {}, resources or {}
        launching.check(submission_id, entrypoint, metadata, resources, label_selector or {})
        if meant := metadata.get(_MEANT_FOR):
            identity: api.Identity = await self._ask(api.GetIdentity(), api.Identity)
            if meant != identity.cluster_id:
                raise ValueError(
                    f"The job is meant for the cluster {meant}, and this is {identity.cluster_id}, "
                    "which cannot know whether it has run. The head has lost its journal."
                )
        submission = Submission(
            submission_id,
            entrypoint,
            launching.environment_json(runtime_env),
            dict(metadata),
            dict(resources),
            dict(label_selector or {}),
            launching.new_actor_id(),
            time.time(),
        )
        existed = await self._ask(records.write_once(submission_id.encode(), submission))
        return await self.get(submission_id), not existed

    async def get(self, submission_id: str) -> JobSummary:
        await self._find_drivers([known := await self._current(submission_id)])
        return await self._describe(known)

    async def list_all(self, active_only: bool = False) -> list[JobSummary]:
        """Oldest first."""
        known = [each for each in await self._all() if not (active_only and each.ending)]
        await self._find_drivers(known)
        return [await self._describe(each) for each in known]

    async def stop(self, submission_id: str) -> bool:
        """False if it had ended already."""
        known = await self._current(submission_id)
        if known.ending is not None:
            return False
        await self._ask(api.KvPut(records.STOP_REQUESTS, known.key, b""))
        await self._ask(records.write_once(known.key, Claim(b"", time.time())))
        await self._refresh(known)
        return True

    async def delete(self, submission_id: str) -> None:
        known = await self._current(submission_id)
        if known.ending is None:
            raise JobStillActiveError(f"The job {submission_id!r} has not ended. Stop it first.")
        await self._forget(known)

    async def logs_with_offsets(
        self, submission_id: str, follow: bool = False, offset: int = 0
    ) -> AsyncIterator[tuple[int, bytes]]:
        """Offsets jump over what is no longer kept. A chunk may end inside a character."""
        known = await self._current(submission_id)
        space = records.log_space(known.key)
        while True:
            complete = known.ending is not None or not follow
            for key in sorted(await self._ask(api.KvList(space))):
                start = int.from_bytes(key, "big") * records.LOG_PAGE_BYTES
                if start + records.LOG_PAGE_BYTES > offset:
                    page = await self._ask(api.KvGet(space, key)) or b""
                    offset = max(offset, start)
                    if chunk := page[offset - start :]:
                        yield offset, chunk
                        offset += len(chunk)
            if complete:
                return
            await asyncio.sleep(_FOLLOW_S)
            await self._refresh(known)

    async def log_size_bytes(self, submission_id: str) -> int:
        """Of all the output so far, kept or not."""
        space = records.log_space((await self._current(submission_id)).key)
        if not (keys := await self._ask(api.KvList(space))):
            return 0
        page = await self._ask(api.KvGet(space, last := max(keys))) or b""
        return int.from_bytes(last, "big") * records.LOG_PAGE_BYTES + len(page)

    async def tend(self) -> None:
        """For ever: start jobs that a crash left unstarted, and forget the oldest."""
        while True:
            try:
                await self._prune(await self._all())
            except (ConnectionError, ValueError):
                pass  # whoever asks for a job hears of it
            await asyncio.sleep(_TEND_S)

    async def _read(self, kind: type[R], key: bytes) -> R | None:
        return records.decode(kind, await self._ask(records.read(kind, key)))

    async def _current(self, submission_id: str) -> _Known:
        if (known := self._known.get(submission_id)) is None:
            submission = await self._read(Submission, submission_id.encode(errors="replace"))
            if submission is None:
                raise UnknownJobError(f"There is no job with the id {submission_id!r}.")
            known = self._known.setdefault(submission_id, _Known(submission))
        await self._refresh(known)
        return known

    async def _all(self) -> list[_Known]:
        keys = await self._ask(api.KvList(Submission.space))
        found = []
        for key in keys:
            try:
                found.append(await self._current(key.decode()))
            except UnknownJobError:  # deleted meanwhile
                pass
        return sorted(found, key=lambda known: known.submission.submitted_at)

    async def _refresh(self, known: _Known) -> None:
        if known.ending is not None:
            return
        ending = await self._read(Ending, known.key)
        claim = known.claim = known.claim or await self._read(Claim, known.key)
        if ending is None and claim is None and not known.launched:
            for request in launching.requests(known.submission):
                await self._ask(request)
            known.launched = True
        if ending is None and (verdict := await self._verdict(known)) is not None:
            await self._ask(api.KillActor(known.key, Cause.KILLED, "its job has ended."))
            await self._ask(records.write_once(known.key, verdict))
            ending = await self._read(Ending, known.key)
        if ending is not None:
            known.claim = known.claim or await self._read(Claim, known.key)
            known.ending = ending

    async def _verdict(self, known: _Known) -> Ending | None:
        """The ending of a job whose supervisor will write none."""
        if known.claim is not None and not known.claim.worker_id:
            return Ending(records.STOPPED, "It was stopped before it started.", time.time())
        if await self._ask(launching.find(known.submission)) is not None:
            return None
        if await self._ask(api.KvGet(records.STOP_REQUESTS, known.key)) is not None:
            return Ending(records.STOPPED, "It was stopped.", time.time())
        row = await self._supervisor(known)
        cause, detail = (row.cause, row.detail) if row else (None, "it has ended.")
        if cause == Cause.DRAINED:
            message = f"The entrypoint was interrupted: {detail} {_NOT_RESTARTED}"
            return Ending(records.FAILED, message, time.time(), interrupted=True)
        what = "was lost with its supervisor" if known.claim else "could not be started"
        if known.claim and cause in (Cause.OUT_OF_MEMORY, Cause.CROWDED_OUT):
            what = "ran out of memory"
        return Ending(records.FAILED, f"The entrypoint {what}: {detail}", time.time())

    async def _supervisor(self, known: _Known) -> api.ActorRow | None:
        rows: list[api.ActorRow] = await self._ask(api.ListActors(id=known.key), list[api.ActorRow])
        return rows[0] if rows else None

    async def _find_drivers(self, jobs: list[_Known]) -> None:
        unsure = [(each, each.ending) for each in jobs if each.claim and not each.driver_is_final]
        rows = await self._ask(api.ListJobs(), list[api.JobRow]) if unsure else []
        for known, ending in unsure:
            driver = records.driver_of(known.submission, rows)
            known.driver = driver.spec if driver else None
            known.driver_is_final = bool(driver or ending)

    async def _describe(self, known: _Known) -> JobSummary:
        job = of_submission(known.submission, known.claim, known.ending, known.driver)
        if job.status == records.PENDING:
            explanation = await self._ask(api.ExplainWait(known.key))
            describe_wait(job, explanation, await self._supervisor(known))
        return job

    async def _prune(self, everything: list[_Known]) -> None:
        ended = [known for known in everything if known.ending is not None]
        log_bytes = 0
        for count, known in enumerate(reversed(ended)):
            space = records.log_space(known.key)
            if known.log_pages is None:
                known.log_pages = len(await self._ask(api.KvList(space)))
            log_bytes += known.log_pages * records.LOG_PAGE_BYTES
            if count >= ENDED_JOBS_KEPT:
                await self._forget(known)
            elif known.log_pages > 1 and log_bytes > ENDED_LOG_BYTES_KEPT:
                # The last page stays, or the job would seem to have printed nothing.
                for key in sorted(await self._ask(api.KvList(space)))[:-1]:
                    await self._ask(api.KvDelete(space, key))
                known.log_pages = 1

    async def _forget(self, known: _Known) -> None:
        await self._ask(api.KvDelete(records.log_space(known.key), b"", by_prefix=True))
        # Before its claim and its ending, without which it would look new.
        await self._ask(api.KvDelete(Submission.space, known.submission.id.encode()))
        self._known.pop(known.submission.id, None)
        for space in (Claim.space, Ending.space, records.STOP_REQUESTS):
            await self._ask(api.KvDelete(space, known.key))
