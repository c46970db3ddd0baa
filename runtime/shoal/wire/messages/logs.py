"""The ends of a node's logs, on their way to the head. Tag 340."""

from shoal.model.ids import ObjectId, ProcessId
from shoal.wire.messages.base import Message

# The first fields of a `WorkerRecord`: its id, its job, its pid, when it started, and its actor.
Author = tuple[ProcessId, ProcessId, int, float, ObjectId | None]


class LogNews(Message, tag=340):
    pieces: list[tuple[str, int, bytes]]  # a file's name, where the piece begins in it, the piece
    authors: list[Author]
