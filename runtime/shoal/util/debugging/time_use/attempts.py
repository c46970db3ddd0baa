"""Each attempt's life as moments in order, with a phase between each two.

    since --arguments-- ready --fetching-- pulled --resources, or actor-- started
    started --fetching-- loaded --running-- ended

A node pulls a task's stored arguments before it gives it a worker. The first three moments are
by its owner's clock, and the others by its worker's. If it seems to have started before
it was ready, the worker's are shifted.
"""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter

from msgspec import Struct

from shoal.model import ids
from shoal.model.delays import Delays
from shoal.wire.task_reports import TaskRecord, error_type

ARGUMENTS, RESOURCES, ACTOR, FETCHING, RUNNING, CUT_OFF, DRIVER = PHASES = (
    "arguments", "resources", "actor", "fetching", "running", "cut_off", "driver",
)  # fmt: skip
_NO_DELAYS = Delays()


class Attempt(Struct, gc=False, eq=False):
    record: TaskRecord
    earlier: Attempt | None  # of the same task
    awaited: bytes  # the task that made its last argument
    since: float
    ready: float
    pulled: float
    started: float
    loaded: float
    ended: float
    waiting: str  # the phase from `pulled` to `started`

    @property
    def has_run(self) -> bool:
        return self.record.started_at > 0


def attempts_of(records: Iterable[TaskRecord], now: float) -> list[Attempt]:
    """Unfinished ones last until `now`. Constructors are left out, since they are not timed."""
    latest: dict[bytes, Attempt] = {}
    attempts = []
    for record in sorted(records, key=attrgetter("attempt")):
        if record.id != record.actor_id:
            attempt = latest[record.id] = _attempt(record, latest.get(record.id), now)
            attempts.append(attempt)
    return attempts


def _attempt(record: TaskRecord, earlier: Attempt | None, now: float) -> Attempt:
    delays = record.delays or _NO_DELAYS
    since = max(record.submitted_at, earlier.ended) if earlier else record.submitted_at
    ready, ended = max(since, delays.ready_at), record.ended_at or now
    waiting = ACTOR if record.actor_id else RESOURCES
    if record.started_at:
        started = max(record.started_at, ready)
        ended = started + max(ended - record.started_at, 0.0)
    else:
        started = ended = max(ended, ready)
        if record.state == "PENDING_ARGS_AVAIL" or (
            error_type(record.error) == "DEPENDENCY_RESOLUTION_FAILED"
        ):
            ready = ended
        elif record.error and record.worker_id:  # no one lived to say when it started
            waiting = CUT_OFF
    awaited = delays.awaited and ids.task_of(delays.awaited)
    pulled, loaded = min(ready + delays.pull_s, started), min(started + delays.fetch_s, ended)
    return Attempt(record, earlier, awaited, since, ready, pulled, started, loaded, ended, waiting)
