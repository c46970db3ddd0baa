"""What every process must know of a channel, and what the processes say to one another."""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Struct

from shoal.model.ids import NodeId, ProcessId, node_of

ANYONE = b""


class Seat(NamedTuple):
    actor_id: bytes  # or ANYONE: the first process that asks, and has no seat of its own
    node_id: NodeId


class ChannelSpec(NamedTuple):
    id: bytes
    hub: ProcessId  # the writer's
    seats: tuple[Seat, ...]
    depth: int
    buffer_bytes: int
    # A graph's channels fail together. The graph also bounds its values in flight, so that other
    # nodes need not acknowledge each.
    graph: bytes = b""

    def seats_on(self, node_id: NodeId) -> list[bytes]:
        return [seat.actor_id for seat in self.seats if seat.node_id == node_id]

    def far_nodes(self) -> list[NodeId]:
        return sorted({seat.node_id for seat in self.seats} - {node_of(self.hub)})


class _Message(Struct, array_like=True, tag=True):
    pass


class Attach(_Message):
    """To the process that writes this node's ring. Answered by `Seated`, with the ring's file."""

    channel: bytes
    actor_id: bytes


class Seated(_Message):
    seat: int
    seats: int


class Subscribe(_Message):
    """To the writer, from another node. Answered by `Relay`."""

    channel: bytes


class Relay(_Message):
    """The process that receives for the asker's node: the first that asked."""

    hub: ProcessId


class Stream(_Message):
    """From a relay. From then on, this connection carries values to it, and nothing else."""

    channel: bytes


class Placed(_Message):
    """A relay has put one more value in its ring."""


class Close(_Message):
    channel: bytes
    reason: str


class Ended(_Message):
    state: int
    reason: str


class Refused(_Message):
    reason: str


Message = Attach | Seated | Subscribe | Relay | Stream | Placed | Close | Ended | Refused
