"""Jobs: one for each driver, from its `init` to its end."""

from __future__ import annotations

from collections import deque

from shoal.head.answers import answers
from shoal.head.journal import Journal
from shoal.model.ids import ProcessId
from shoal.model.specs import JobSpec
from shoal.wire.host import Host, Link
from shoal.wire.messages.head import JobRow, ListJobs
from shoal.wire.messages.nodes import JobStarted
from shoal.wire.routing import handles

_REMEMBERED_ENDED = 1000


class Jobs:
    def __init__(self, host: Host, journal: Journal) -> None:
        self.rows: dict[ProcessId, JobRow] = journal.load("job", JobRow)
        self.ended = deque(job_id for job_id, row in self.rows.items() if row.ended_at)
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

    def end(self, job_id: ProcessId) -> None:
        self.rows[job_id].ended_at = self._host.wall_time()
        self._journal.put("job", job_id, self.rows[job_id])
        self.ended.append(job_id)
        if len(self.ended) > _REMEMBERED_ENDED:
            del self.rows[oldest := self.ended.popleft()]
            self._journal.put("job", oldest, None)

    @handles(JobStarted)
    def on_started(self, _link: Link, message: JobStarted) -> None:
        self.start(message.job)

    @answers(ListJobs)
    def on_list(self, _link: Link, _request: ListJobs) -> list[JobRow]:
        return list(self.rows.values())
