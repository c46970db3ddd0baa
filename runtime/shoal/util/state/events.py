"""The cluster's events, from the head's list."""

from __future__ import annotations

from datetime import datetime

from shoal.model import ids
from shoal.model.events import Event
from shoal.util.state.rows import ClusterEventState, milliseconds
from shoal.util.state.source import Source
from shoal.wire.messages.events import ListEvents

# Ray's names for the head and for an agent.
HEAD_SOURCE = "GCS"
AGENT_SOURCE = "RAYLET"


def list_events(source: Source) -> list[ClusterEventState]:
    """The latest first."""
    events: list[Event] = source.ask(ListEvents(), list[Event])
    return [_row(event) for event in reversed(events)]


def _row(event: Event) -> ClusterEventState:
    return ClusterEventState(
        event.severity,
        str(datetime.fromtimestamp(int(event.time))),
        HEAD_SOURCE if event.reporter is None else AGENT_SOURCE,
        event.message,
        str(event.number),
        event.kind,
        event.node_id.hex() if event.node_id else None,
        ids.job_name(event.job_id) if event.job_id else None,
        event.actor_id.hex() if event.actor_id else None,
        custom_fields=event.details,
        time_ms=milliseconds(event.time),
    )
