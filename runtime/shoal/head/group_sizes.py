"""Scaling, as events. Whoever makes the nodes says how large each worker group is meant to be.

The last sizes are in the journal, so a change is told once, whichever of the two restarts.
"""

from __future__ import annotations

from shoal.head.answers import answers
from shoal.head.events import EventLog
from shoal.head.journal import Journal
from shoal.model.events import GROUP_SCALED, INFO, Event
from shoal.wire.host import Link
from shoal.wire.messages.events import SetGroupSizes

_RECORD = "group sizes"


class GroupSizes:
    def __init__(self, journal: Journal, event_log: EventLog) -> None:
        self._journal = journal
        self._event_log = event_log
        self._sizes: dict[str, int] = journal.load(_RECORD, dict[str, int]).get(b"", {})

    @answers(SetGroupSizes)
    def on_set(self, _link: Link, request: SetGroupSizes) -> None:
        if request.sizes == self._sizes:
            return
        for name in sorted(self._sizes | request.sizes):
            before, after = self._sizes.get(name, 0), request.sizes.get(name, 0)
            if before != after:
                way = "up" if after > before else "down"
                message = f"Worker group {name} is scaled {way} from {before} to {after} replicas."
                details = {"group": name, "before": before, "after": after}
                self._event_log.add(Event(INFO, GROUP_SCALED, message, details=details))
        self._sizes = request.sizes
        self._journal.put(_RECORD, b"", request.sizes)
