"""Having an object kept on another node: in a drain, or as a second copy. Tags 270-289."""

from msgspec import Struct

from shoal.model.ids import NodeId, ObjectId
from shoal.model.values import Stored
from shoal.wire.messages.base import Message


class Take(Message, tag=270):
    """To a node: fetch these, and keep them as primaries."""

    values: list[Stored]
    may_spill: bool  # or else refuse those for which the store has no room


class Taken(Message, tag=271):
    keys: list[bytes]
    refused: list[bytes]


class ListTakers(Message, tag=272):
    """From an owner to its agent."""


class Takers(Message, tag=273):
    """The nodes that have a store, and are not draining. In a large cluster, only some."""

    workers: list[NodeId]
    heads: list[NodeId]


class Appraise(Message, tag=274):
    """From a draining node to the owner of these objects."""

    keys: list[bytes]


class Appraisal(Struct, array_like=True):
    key: bytes
    can_be_rebuilt: bool
    nodes: list[NodeId]  # all that have a copy


class Appraised(Message, tag=275):
    appraisals: list[Appraisal]


class KeepCopies(Message, tag=276):
    """To an owner, from the process that has put this object for it."""

    id: ObjectId
    copies: int


class CopiesKept(Message, tag=277):
    """Fewer than were asked for if no more nodes can take one now, and 0 if the object is lost."""

    id: ObjectId
    copies: int
