"""The states that moving actors have saved, each until the next incarnation has taken it."""

from __future__ import annotations

from collections.abc import Container

from shoal.head.events import EventLog
from shoal.head.journal import Journal
from shoal.model.events import ACTOR_MOVED, ACTOR_NOT_SAVED, ERROR, INFO, actor_event
from shoal.model.ids import ObjectId, ProcessId
from shoal.model.specs import SavedState
from shoal.wire.messages.head import DEAD, MEANT_ENDS, ActorRow


class ActorStates:
    """The caller saves each row that it passes."""

    def __init__(self, journal: Journal, event_log: EventLog) -> None:
        self._journal = journal
        self._event_log = event_log
        # An actor's earlier processes, whose heirs own the actors that it created there.
        self._forebears: dict[ObjectId, list[ProcessId]] = journal.load("forebear", list[bytes])

    def add_forebear(self, row: ActorRow, process: ProcessId, owners: Container[ProcessId]) -> None:
        """Only those are kept that are among the `owners` of actors."""
        if forebears := [each for each in (*self.take_forebears(row), process) if each in owners]:
            self._forebears[row.spec.id] = forebears
            self._journal.put("forebear", row.spec.id, forebears)

    def take_forebears(self, row: ActorRow) -> list[ProcessId]:
        if forebears := self._forebears.pop(row.spec.id, []):
            self._journal.put("forebear", row.spec.id, None)
        return forebears

    def keep(self, row: ActorRow, state: SavedState) -> None:
        row.has_state, row.has_moved, row.lost_state = True, True, ""
        self._journal.put("state", row.spec.id, state)

    def of(self, row: ActorRow) -> SavedState | None:
        return self._journal.get("state", row.spec.id, SavedState) if row.has_state else None

    def drop(self, row: ActorRow) -> None:
        if row.has_state:
            if row.state == DEAD and row.cause not in MEANT_ENDS:
                self.note_lost(row, row.detail)
            row.has_state = False
            self._journal.put("state", row.spec.id, None)

    def on_constructed(self, row: ActorRow) -> None:
        if row.has_state:
            what = "has moved, with its state."
            self._event_log.add(actor_event(INFO, ACTOR_MOVED, row.spec, row.node_id, what))
        self.drop(row)

    def note_lost(self, row: ActorRow, why: str) -> None:
        restarts = row.spec.max_restarts and row.state != DEAD
        outcome = "starts again from its constructor" if restarts else "has died"
        what = f"lost its state in a drain, and {outcome} (incarnation {row.incarnation}): {why}"
        event = actor_event(ERROR, ACTOR_NOT_SAVED, row.spec, row.node_id, what)
        row.has_moved, row.lost_state = False, event.message
        self._event_log.add(event)
