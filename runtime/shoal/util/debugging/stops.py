"""Finding the calls that are held for a debugger, and talking to one."""

from __future__ import annotations

from msgspec import Struct

from shoal.model import ids
from shoal.util.state.source import Source
from shoal.wire.messages.inspection import DEBUGGER, STOPS
from shoal.wire.stacks import Exchange, Stop, Transcript


class Held(Struct):
    id: str
    name: str
    task_id: str | None
    worker_id: str
    node_id: str
    pid: int
    file: str
    line: int
    function: str
    error: str | None
    stopped_at_ms: int


def list_held(source: Source) -> list[Held]:
    """The oldest first."""
    held = [
        Held(
            stop.id, stop.name, stop.task_id.hex() if stop.task_id else None, worker.hex(),
            ids.node_of(worker).hex(), stop.pid, stop.frame.file, stop.frame.line,
            stop.frame.function, stop.error or None, round(1000 * stop.stopped_at),
        )
        for worker, stops in source.survey(STOPS, list[Stop])
        for stop in stops
    ]  # fmt: skip
    return sorted(held, key=lambda each: each.stopped_at_ms)


def take_turn(source: Source, held: Held, turn: Exchange) -> Transcript | None:
    """None if its worker has ended."""
    source.gaps.clear()
    for _, said in source.survey(DEBUGGER, Transcript, turn, [bytes.fromhex(held.worker_id)]):
        return said  # type: ignore[no-any-return]
    return Transcript(offset=turn.offset) if source.gaps else None
