"""What a client and its session say to each other.

Client and cluster need not be the same release, so these are a public format, and so are the specs
inside them. A field is only ever added at the end, with a default, and an older peer ignores it. If
that would change what a program does, or for a new message, raise NEWEST_PROTOCOL and use it only
when the version agreed at `Open` allows.

Values and arguments are opaque to the session. The client chooses every id, from its session's
process id and a *number*, so a call never waits for an answer. Whatever has an id (an object, code,
a binding, a generator) is held by the session until `Release`.
"""

from __future__ import annotations

import sys
from typing import Any

from msgspec import Raw, Struct, msgpack

from shoal.model.ids import ObjectId
from shoal.model.specs import ActorSpec, GroupSpec, TaskSpec

OLDEST_PROTOCOL = 1
NEWEST_PROTOCOL = 2
RAISED_SINCE_PROTOCOL = 2
FALLBACKS_SINCE_PROTOCOL = 2
ADOPT_SINCE_PROTOCOL = 2
COPIES_SINCE_PROTOCOL = 2
MOVABLE_SINCE_PROTOCOL = 2
PLACED_SINCE_PROTOCOL = 2
LANES_SINCE_PROTOCOL = 2
SESSION_HEADER = "shoal-session"
PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"

NIL = Raw(b"\xc0")


class Message(Struct, array_like=True, omit_defaults=True, gc=False):
    pass


class Question(Message):
    """It gets one `Reply`."""

    request: int


class Arguments(Message):
    data: bytes
    dependencies: list[tuple[int | str, ObjectId]] = []  # top-level references, by their places
    nested: list[ObjectId] = []  # references inside `data`


class Chunk(Message, tag=1):
    """Part of a large value, in either direction."""

    request: int
    offset: int
    data: memoryview


# From the client: objects


class Put(Message, tag=10):
    id: ObjectId
    data: bytes
    nested: list[ObjectId] = []


class BeginUpload(Message, tag=11):
    """Chunks follow, then `EndUpload`. Uploads do not overlap."""

    id: ObjectId
    size_bytes: int
    nested: list[ObjectId] = []


class EndUpload(Question, tag=12):
    complete: bool


class Adopt(Question, tag=20):
    """The reply is the id of a new object that the actor owns. Its value is uploaded next."""

    actor_id: ObjectId
    in_order: bool
    size_bytes: int
    nested: list[ObjectId]


class KeepCopies(Question, tag=21):
    """For an object that was just put. The reply is the number of nodes that keep it."""

    id: ObjectId
    copies: int


class Hold(Message, tag=13):
    """The client has found a reference inside a value, which it still holds."""

    id: ObjectId
    hint: Any


class Release(Message, tag=14):
    ids: list[ObjectId]


class Watch(Question, tag=15):
    """Asks for `Ready`, which own tasks get unasked. The reply follows any that are due."""

    ids: list[ObjectId]


class Download(Message, tag=16):
    """Answered by `Found`."""

    request: int
    id: ObjectId


class StopDownload(Message, tag=17):
    request: int


class Free(Question, tag=18):
    ids: list[ObjectId]


class Raised(Message, tag=19):
    """A `get` of these has raised, so their errors are not unread."""

    ids: list[ObjectId]


# From the client: calls


class DefineCode(Message, tag=30):
    id: ObjectId
    digest: bytes
    data: bytes
    nested: list[ObjectId] = []
    stored: ObjectId | None = None  # in place of `data`, if it is large


class BindTask(Message, tag=31):
    id: ObjectId
    spec: TaskSpec
    code: ObjectId


class BindMethod(Message, tag=32):
    id: ObjectId
    spec: TaskSpec
    actor_id: ObjectId
    in_order: bool
    max_pending: int


class Call(Message, tag=33):
    binding: ObjectId
    number: int
    arguments: Arguments
    request: int = 0  # for a call that may be refused


class CreateActor(Question, tag=34):
    """ActorRow | None: the holder of its name."""

    spec: ActorSpec
    code: ObjectId
    in_order: bool
    arguments: Arguments


class Kill(Question, tag=35):
    actor_id: ObjectId
    restart: bool


class Cancel(Question, tag=36):
    id: ObjectId
    force: bool
    recursive: bool


class Take(Message, tag=37):
    """The client has taken a generator's items, up to this one."""

    id: ObjectId


class Abandon(Message, tag=38):
    task_id: ObjectId


# From the client: the cluster


class CreateGroup(Question, tag=50):
    spec: GroupSpec


class RemoveGroup(Message, tag=51):
    id: ObjectId


class WaitForGroup(Question, tag=52):
    """bool"""

    id: ObjectId
    timeout_s: float | None


class WaitUntilGroupKnown(Question, tag=53):
    id: ObjectId


class GroupReady(Message, tag=54):
    """Makes an object that gets `data` when the group is placed."""

    id: ObjectId
    number: int
    data: bytes


class Ask(Question, tag=55):
    """A request for the head, by name, so that the head's own encoding can change."""

    kind: str
    fields: dict[str, Raw]


class Explain(Question, tag=56):
    """str"""

    id: ObjectId


class Close(Message, tag=57):
    """Answered by `Ended`."""

    failure: str = ""  # why, if the client's program has failed
    exit_code: int | None = None


# From the session


class Reply(Message, tag=70):
    request: int
    result: Raw = NIL
    error_class: str = ""
    error: str = ""


class Contents(Message):
    data: bytes
    has_references: bool = False
    failed: bool = False
    from_task: bool = False
    dependent: str = ""


class Ready(Message, tag=71):
    id: ObjectId
    contents: Contents | None = None  # None if it is worth sending only on request


class Found(Message, tag=72):
    request: int
    contents: Contents | None
    size_bytes: int = 0  # of the chunks that follow in place of `contents`


class Yielded(Message, tag=73):
    """A generator has more items. Its own `Ready` follows the last."""

    task_id: ObjectId
    count: int  # so far


class Printed(Message, tag=74):
    text: str
    is_stderr: bool


class Ended(Message, tag=75):
    reason: str


class Placed(Message, tag=76):
    """The client has come through another head's gateway, or its session is moving."""

    membership: Raw  # of the head's node
    outlives_head: bool


FromClient = (
    Chunk | Put | BeginUpload | EndUpload | Hold | Release | Watch | Download | StopDownload | Free
    | DefineCode | BindTask | BindMethod | Call | CreateActor | Kill | Cancel | Take | Abandon
    | CreateGroup | RemoveGroup | WaitForGroup | WaitUntilGroupKnown | GroupReady | Ask | Explain
    | Close | Raised | Adopt | KeepCopies
)  # fmt: skip
FromSession = Chunk | Reply | Ready | Found | Yielded | Printed | Ended | Placed

decode_from_session = msgpack.Decoder(list[FromSession]).decode
