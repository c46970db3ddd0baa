"""Between an object's owner, its borrowers and the nodes that store it. Tags 14-29, 220-225."""

from shoal.model.ids import NodeId, ObjectId, ProcessId
from shoal.model.resources import Demand
from shoal.model.values import Stored, Value
from shoal.wire.messages.base import Message


class Borrow(Message, tag=15):
    ids: list[ObjectId]


class Borrowed(Message, tag=16):
    """Answers the oldest unanswered `Borrow` on this link."""


class Release(Message, tag=17):
    ids: list[ObjectId]


class Await(Message, tag=18):
    """Send the value when there is one. `missed` says where it was looked for in vain."""

    id: ObjectId
    missed: Stored | None = None


class Resolved(Message, tag=19):
    id: ObjectId
    value: Value


class CancelOwned(Message, tag=20):
    id: ObjectId
    force: bool
    recursive: bool


class FreeOwned(Message, tag=21):
    id: ObjectId


class Located(Message, tag=22):
    """The sending node has a copy."""

    key: bytes


class Recount(Message, tag=14):
    """A `Free` may have been lost: send `Located` again for each of the owner's objects."""

    owner: ProcessId


class Dropped(Message, tag=23):
    """The sending node no longer has a copy."""

    key: bytes


class Moved(Message, tag=24):
    """The sending node is leaving, and `node_id` holds these primaries now."""

    keys: list[bytes]
    node_id: NodeId


class MoveNoted(Message, tag=25):
    keys: list[bytes]


class Free(Message, tag=26):
    keys: list[bytes]


class Promote(Message, tag=27):
    """The primary is gone: keep your copy."""

    key: bytes


class ExplainObject(Message, tag=28):
    id: ObjectId


class Explained(Message, tag=29):
    """At most one of the last three says where the trail goes on."""

    id: ObjectId
    text: str
    demand: Demand | None = None
    actor_id: ObjectId | None = None
    borrowed: ObjectId | None = None


class ErrorRead(Message, tag=220):
    """The sender has read this object's error, or knows of this actor's death."""

    id: ObjectId


class HoldsUnread(Message, tag=221):
    """From a worker to its driver: send `ReportUnread` before you end."""


class ReportUnread(Message, tag=222):
    pass


class UnreadReports(Message, tag=223):
    texts: list[str]


class Adopt(Message, tag=224):
    """Own a value that the sender is about to store on its node, and lend it to the sender."""

    size_bytes: int
    refs: list[ObjectId]


class Adopted(Message, tag=225):
    """Answers the oldest unanswered `Adopt` on this link."""

    value: Stored | None  # None from a process that is ending
