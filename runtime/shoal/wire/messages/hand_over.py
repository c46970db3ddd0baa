"""For an owner that moves to an heir: see `worker/succession/bequest.py`. Tags 240-269."""

from shoal.model.ids import NodeId, ObjectId, ProcessId
from shoal.model.specs import JobSpec, SavedState
from shoal.wire.messages.base import Message
from shoal.wire.messages.head import Request

# On a link to an owner


class Reach(Message, tag=240):
    """The first message: the owner that is meant. With a `ticket`, an older link goes on here."""

    owner: ProcessId
    ticket: int = 0


class Reached(Message, tag=241):
    found: bool


class Relocated(Message, tag=242):
    """The sender's last message: the link goes on at `heir`."""

    owner: ProcessId
    heir: ProcessId
    ticket: int


class Parted(Message, tag=243):
    """Answers `Relocated` once the heir is reached, and is the last message in that direction."""


# Between the process that gives an owner away and its heir


class EstatePart(Message, tag=244):
    data: bytes


class Offer(Message, tag=245):
    """The parts so far are a whole estate. The heir closes the link if it cannot take it."""

    owner: ProcessId
    turn: int


class Accepted(Message, tag=246):
    pass


class TakeOver(Message, tag=247):
    """The head knows of the heir, which may act from now on."""


class Mail(Message, tag=248):
    """What came in on a link after the estate was packed, as frames."""

    ticket: int
    frames: bytes


class MailEnd(Message, tag=249):
    ticket: int
    established: bool
    closed_because: str | None  # None if the peer has parted


class Settled(Message, tag=250):
    """The giver has sent all the mail. Sent back once the heir has it."""


# With agents


class WantHeir(Message, tag=251):
    job: JobSpec
    detached: bool  # the estate may outlive its job


class HeirFound(Message, tag=252):
    worker_id: ProcessId | None


class Bequeathing(Message, tag=253):
    """The worker runs no more user code, and its objects may outlive it. Its agent answers."""

    detached: bool = False


class HandOverNow(Message, tag=254):
    """The worker is about to be killed, whatever it is running."""


# With the head


class ChooseHeirNode(Request, tag=255):
    """NodeId | None"""

    near: NodeId
    avoid: list[NodeId]


class Bequeath(Request, tag=256):
    """bool: False if the heir has gone. Of an owner's requests, the highest `turn` counts."""

    owner: ProcessId
    heir: ProcessId
    turn: int


class FindHeir(Request, tag=257):
    """ProcessId | None: None if the owner has never moved, or has ended."""

    owner: ProcessId


class EstateEnded(Request, tag=258):
    owner: ProcessId
    turn: int


class HandedOver(Request, tag=261):
    """The giver has sent `TakeOver`, and so can offer the estate to no other heir."""

    owner: ProcessId
    turn: int


# For an actor that moves


class KeepState(Request, tag=259):
    """The incarnation runs no more calls. `why_not` goes with no state."""

    id: ObjectId
    incarnation: int
    state: SavedState | None
    why_not: str = ""


class StateLost(Message, tag=260):
    """From a caller to its driver."""

    text: str
