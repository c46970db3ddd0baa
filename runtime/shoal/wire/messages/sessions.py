"""Clients' sessions: between a gateway, the head, an agent and a session. Tags 310-339."""

from typing import Literal

from msgspec import Struct

from shoal.model.ids import NodeId, ProcessId, node_of
from shoal.model.specs import JobSpec
from shoal.wire.messages.base import Message
from shoal.wire.messages.head import Request

SESSION_ID_BYTES = 16


class SessionTerms(Struct, frozen=True):
    """What a client has asked for."""

    job: JobSpec  # it has an id only for a successor
    grace_s: float
    quiet: bool
    protocol: int
    name: str = ""


class SessionRow(Struct):
    id: bytes
    job_id: ProcessId
    process_id: ProcessId  # the process that it is in now
    port: int  # on which that takes gateways
    grace_s: float
    name: str = ""
    pid: int = 0
    connections: int = 0  # so far, so that an order which a reconnection has overtaken is known
    connected: bool = False
    # The head fills these in.
    away_s: float = 0.0
    ended: str = ""  # why, if it has

    @property
    def node_id(self) -> NodeId:
        return node_of(self.process_id)


class OpenSession(Request, tag=310):
    """SessionRow. A repeat starts another, and one that no client takes up ends by itself."""

    terms: SessionTerms


class ListSessions(Request, tag=311):
    """list[SessionRow]: those that run, or else those of `ids` that are remembered."""

    ids: list[bytes] | None = None


class EndSession(Request, tag=312):
    """With `if_away` it is refused if its client is connected. `once_away` is for a client that
    has been replaced: its connection may only look alive, so it gets no grace when that breaks.
    """

    job_id: ProcessId
    reason: str
    when: Literal["if_away", "once_away", "now"]


class StartSession(Message, tag=313):
    """To an agent."""

    id: bytes
    terms: SessionTerms


class SessionSetup(Struct):
    """Handed to a session as it is forked."""

    node_id: NodeId
    ticket: int
    order: StartSession


class SessionReady(Message, tag=317):
    """To its agent, which so learns whose link this is."""

    ticket: int


class SessionStatus(Message, tag=314):
    """From a session, as it starts and as its client comes and goes. Its agent passes it on."""

    row: SessionRow
    again: bool = False  # the agent has had to connect to the head anew


class SessionFailed(Message, tag=315):
    """From an agent: its process ended before it had a status."""

    id: bytes
    reason: str


class CloseSession(Message, tag=316):
    """To a session, through its agent."""

    id: bytes
    reason: str
    only_after: int | None = None  # only if no connection has followed this one

    def applies_to(self, row: SessionRow) -> bool:
        return self.only_after is None or (self.only_after == row.connections and not row.connected)


# Moving: see `gateway/session/moving.py`


class MoveSession(Message, tag=318):
    """To a session, through its agent. The head repeats it for as long as it wants that."""

    id: bytes


class ChooseSessionNode(Request, tag=319):
    """NodeId | None: one that is better than the asker's, unless it `may_be_own`."""

    avoid: list[NodeId]
    may_be_own: bool


class WantSuccessor(Message, tag=320):
    """To an agent, which answers `HeirFound`."""

    order: StartSession


class GetUploaded(Message, tag=321):
    """From a successor: part of the value that was being uploaded. An empty part is the last."""

    offset: int
    size_bytes: int


class Uploaded(Message, tag=322):
    data: bytes
