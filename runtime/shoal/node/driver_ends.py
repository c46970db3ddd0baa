"""Learning how this node's drivers end, which are not its children.

A driver says so as it leaves, and one that says nothing was killed. But a program's exit status is
known only after Python has gone, so it may follow on a link of its own (`worker/job_outcome.py`).
The head is not told that the job has ended until that has come, or has taken too long.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from shoal.model.ids import ProcessId
from shoal.wire.host import Host, Link
from shoal.wire.messages.nodes import ProcessGone
from shoal.wire.messages.processes import Exited, Exiting, JobOutcome, Leaving
from shoal.wire.routing import handles

_REMEMBERED = 1000
_EXIT_PATIENCE_S = 2.0
_KILLED = JobOutcome(
    "The driver ended without shutting down: it was killed, crashed in native code or called "
    "os._exit."
)
_KILLED_AT_EXIT = JobOutcome("The driver was killed or crashed while Python was exiting.")


class DriverEnds:
    def __init__(self, host: Host, to_head: Callable[[ProcessGone], object]) -> None:
        # A head that was away when these ended is told again.
        self.outcomes: OrderedDict[ProcessId, JobOutcome] = OrderedDict()
        self.awaited: set[ProcessId] = set()  # they have left, and their status is to come
        self._host = host
        self._to_head = to_head
        self._said: dict[ProcessId, JobOutcome] = {}
        self._exiting: dict[Link, ProcessId] = {}

    @handles(Leaving)
    def on_leaving(self, link: Link, message: Leaving) -> None:
        self._said[link.peer] = message.outcome

    def foretell(self, process_id: ProcessId, outcome: JobOutcome) -> None:
        """For one that the node is killing."""
        self._said[process_id] = outcome

    @handles(Exiting)
    def on_exiting(self, link: Link, message: Exiting) -> None:
        self._exiting[link] = message.job_id

    def on_driver_left(self, job_id: ProcessId) -> None:
        if job_id in self._exiting.values():
            self.awaited.add(job_id)
            self._host.call_later(_EXIT_PATIENCE_S, partial(self._lose_patience, job_id))
        else:
            self._end(job_id)

    def _lose_patience(self, job_id: ProcessId) -> None:
        if job_id in self.awaited:
            self._end(job_id)

    @handles(Exited)
    def on_exited(self, link: Link, message: Exited) -> None:
        code = message.status[0]
        self._on_status(link, JobOutcome(f"The driver exited with code {code}." * bool(code), code))

    def on_closed(self, link: Link) -> None:
        self._on_status(link, _KILLED_AT_EXIT)

    def _on_status(self, link: Link, outcome: JobOutcome) -> None:
        if (job_id := self._exiting.pop(link, None)) is not None:
            self._said[job_id] = outcome
            if job_id in self.awaited or job_id in self.outcomes:  # or its own link is still open
                self._end(job_id)

    def _end(self, job_id: ProcessId) -> None:
        self.awaited.discard(job_id)
        outcome = self.outcomes[job_id] = self._said.pop(job_id, _KILLED)
        if len(self.outcomes) > _REMEMBERED:
            self.outcomes.popitem(last=False)
        self._to_head(ProcessGone(job_id, outcome))
