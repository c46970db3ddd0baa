"""Jobs: one for each driver, from its `init` to its end."""

from __future__ import annotations

from collections import deque

from msgspec.structs import replace

from shoal.head.answers import answers
from shoal.head.ended import Ended
from shoal.head.journal import Journal
from shoal.model.ids import NodeId, ProcessId
from shoal.model.specs import JobSpec
from shoal.wire.host import Host, Link
from shoal.wire.messages.head import JobRow, ListJobs
from shoal.wire.messages.nodes import JobStarted
from shoal.wire.messages.processes import JobOutcome
from shoal.wire.routing import handles

_REMEMBERED_ENDED = 1000
_TOLD_TO_NEW_NODES = 64


class Jobs:
    def __init__(self, host: Host, journal: Journal) -> None:
        self.rows: dict[ProcessId, JobRow] = journal.load("job", JobRow)
        self.just_ended: deque[ProcessId] = deque(maxlen=_TOLD_TO_NEW_NODES)
        self._ended = Ended(_REMEMBERED_ENDED)
        for row in self.rows.values():
            if row.ended_at:
                self._note_ended(row)
        self._host = host
        self._journal = journal

    def is_running(self, job_id: ProcessId) -> bool:
        return job_id in self.rows and not self.rows[job_id].ended_at

    def running(self) -> list[ProcessId]:
        return [job_id for job_id, row in self.rows.items() if not row.ended_at]

    def start(self, job: JobSpec) -> None:
        if job.id not in self.rows:
            self.rows[job.id] = JobRow(job, self._host.wall_time())
            self._journal.put("job", job.id, self.rows[job.id])

    def note_move(self, job_id: ProcessId, node_id: NodeId, pid: int) -> None:
        row = self.rows[job_id]
        row.moved_to, row.spec = node_id, replace(row.spec, pid=pid)
        self._journal.put("job", job_id, row)

    def record_late(self, job_id: ProcessId, outcome: JobOutcome) -> None:
        """How the process with this id ended. That says nothing of a job that had left it."""
        if (row := self.rows.get(job_id)) is not None and row.ended_at and not row.moved_to:
            self._record(row, outcome)

    def _record(self, row: JobRow, outcome: JobOutcome) -> None:
        row.failure, row.exit_code = outcome.failure, outcome.exit_code
        self._journal.put("job", row.spec.id, row)

    def end(self, job_id: ProcessId, outcome: JobOutcome) -> None:
        self.rows[job_id].ended_at = self._host.wall_time()
        self._record(self.rows[job_id], outcome)
        self._note_ended(self.rows[job_id])
        if (oldest := self._ended.take_surplus()) is not None:
            del self.rows[oldest]
            self._journal.put("job", oldest, None)

    def _note_ended(self, row: JobRow) -> None:
        self.just_ended.append(row.spec.id)
        self._ended.add(row.spec.id, bool(row.failure))

    @handles(JobStarted)
    def on_started(self, _link: Link, message: JobStarted) -> None:
        self.start(message.job)

    @answers(ListJobs)
    def on_list(self, _link: Link, _request: ListJobs) -> list[JobRow]:
        return list(self.rows.values())
