"""Requests to the head, and what it tells those who watch. Tags 50-99 and 300.

A request is sent again after a reconnection, so doing one twice must be harmless.
"""

import sys

from msgspec import Struct

from shoal.model.ids import NodeId, ObjectId, ProcessId
from shoal.model.resources import Capacity, Demand, NodeInfo, NodeLoad
from shoal.model.settings import Settings
from shoal.model.specs import ActorSpec, Constructor, GroupSpec, JobSpec
from shoal.wire.messages.base import Message
from shoal.wire.messages.leases import Cause
from shoal.wire.messages.nodes import Activity, Pending

DEPENDENCIES_UNREADY = "DEPENDENCIES_UNREADY"
PENDING_CREATION = "PENDING_CREATION"
ALIVE = "ALIVE"
RESTARTING = "RESTARTING"
DEAD = "DEAD"
# An actor that ends for any other cause has failed.
MEANT_ENDS = (Cause.KILLED, Cause.EXITED, Cause.UNREFERENCED, Cause.GROUP_REMOVED, Cause.DRAINED)
UNREFERENCED_DETAIL = "its last handle was dropped."

PENDING = "PENDING"
CREATED = "CREATED"
RESCHEDULING = "RESCHEDULING"
REMOVED = "REMOVED"


class NodeRow(Struct):
    info: NodeInfo
    load: NodeLoad
    activity: Activity
    alive: bool = True
    death_reason: str = ""
    ended_at: float = 0.0
    drain_reason: str = ""  # if the head was asked to drain it
    drain_deadline_s: float = 0.0


class JobRow(Struct):
    spec: JobSpec
    started_at: float
    ended_at: float = 0.0
    failure: str = ""  # why, if it failed
    exit_code: int | None = None
    moved_to: bytes = b""  # the node of a client's session that has left its first process


class ActorRow(Struct):
    spec: ActorSpec
    state: str = DEPENDENCIES_UNREADY
    incarnation: int = 0  # counts every attempt to start it
    restarts: int = 0  # those that count against `max_restarts`
    node_id: NodeId | None = None
    worker_id: ProcessId | None = None
    pid: int = 0
    cause: Cause = Cause.CRASH  # of its last end
    detail: str = ""
    created_at: float = 0.0
    ended_at: float = 0.0
    was_alive: bool = False
    stopping: bool = False  # told to stop, in order to restart
    last_kill: bytes = b""
    bundle_index: int = -1
    dormant: bool = False  # DEAD, but its owner may need it again to rebuild a result
    turn: int = 0  # of its last `SetDormant`
    label: str = ""  # what its class's own `__repr__` gave, once it was constructed
    has_state: bool = False  # the journal has one, saved for its next incarnation
    has_moved: bool = False  # its last incarnation saved one, and it has not been lost
    lost_state: str = ""  # why it came out of its last move without one, if it did
    orphaned: bool = False  # it has ended with its owner or its job, and so runs its hooks


class GroupRow(Struct):
    spec: GroupSpec
    state: str = PENDING
    placed: dict[int, NodeId] = {}
    created_at: float = 0.0
    placed_at: float = 0.0
    rounds: int = 0
    left_behind: list[NodeId] = []  # draining nodes on which its work may still run


class Identity(Struct):
    cluster_id: str
    settings: Settings
    python: tuple[int, int] = sys.version_info[:2]


class ClusterState(Struct):
    nodes: list[NodeRow]
    pending_actors: list[Pending]
    pending_groups: list[GroupRow]
    requested: list[Demand]
    moving_actors: list[Pending] = []  # still on a draining node


class Request(Message, kw_only=True):
    request_id: int = 0


class Answer(Message, tag=50):
    """`result` is MessagePack, of the type that the request's docstring names."""

    request_id: int
    result: bytes
    error: str = ""


class GetIdentity(Request, tag=51):
    """Identity"""


class GetCluster(Request, tag=52):
    """ClusterState"""


class ListJobs(Request, tag=53):
    """list[JobRow]"""


class ListLiveFamilies(Request, tag=90):
    """list[ProcessId]: the families of the jobs that run, or that a live actor carries on."""


class DrainNode(Request, tag=54):
    node_id: NodeId
    deadline_s: float
    reason: str = ""


class RequestResources(Request, tag=55):
    """What the autoscaler should keep room for, in place of the last such request."""

    bundles: list[Demand]


class WorkerKind(Struct):
    total: Capacity
    labels: dict[str, str]
    more: bool  # one is starting, or would be for work that waits


class ExpectWorkers(Request, tag=300):
    """The kinds of worker node that are kept running or can be started, in place of the last."""

    kinds: list[WorkerKind]


class RegisterActor(Request, tag=56):
    """ActorRow | None: the actor that has the name already."""

    spec: ActorSpec
    job: JobSpec
    code: bytes


class LaunchActor(Request, tag=57):
    id: ObjectId
    constructor: Constructor


class KillActor(Request, tag=58):
    id: ObjectId
    cause: Cause
    detail: str
    restart: bool = False
    token: bytes = b""  # tells a repeat of a kill that allows a restart from a new one
    orphaned: bool = False  # by its owner, so it runs its hooks


class SetDormant(Request, tag=80):
    """From the owner of an actor with no handle left. `turn` counts these, so a repeat is known."""

    id: ObjectId
    dormant: bool
    turn: int


class EndActors(Request, tag=85):
    """End a job's actors, or `only` these. Answered when their processes have ended."""

    job_id: ProcessId
    only: list[ObjectId] | None


class FindActor(Request, tag=59):
    """ActorRow | None"""

    name: str
    namespace: str


class ListActors(Request, tag=60):
    """list[ActorRow]"""

    named_only: bool = False
    id: ObjectId | None = None  # only this one, if it is known


class WatchActor(Message, tag=61):
    id: ObjectId


class ActorUpdate(Message, tag=62):
    id: ObjectId
    state: str
    incarnation: int
    worker_id: ProcessId | None
    cause: Cause
    detail: str
    dormant: bool = False
    turn: int = 0
    shows_restarts: bool = False
    lost_state: str = ""

    @property
    def is_final(self) -> bool:
        return self.state == DEAD and not self.dormant


class CreateGroup(Request, tag=63):
    """The sender watches the group from then on."""

    spec: GroupSpec


class RemoveGroup(Request, tag=64):
    id: ObjectId


class FindGroup(Request, tag=65):
    """GroupRow | None, by id or else by name."""

    id: ObjectId | None = None
    name: str = ""
    namespace: str = ""


class ListGroups(Request, tag=66):
    """list[GroupRow]"""


class WatchGroup(Message, tag=67):
    id: ObjectId


class GroupUpdate(Message, tag=68):
    id: ObjectId
    state: str
    placed: dict[int, NodeId]
    bundles: list[Demand]


class RefusedByBundles(Message, tag=79):
    """A task has been turned away again and again. Its driver is warned if it always will be."""

    job_id: ProcessId
    name: str
    demand: Demand


class KvPut(Request, tag=69):
    """bool: whether the key was there before."""

    namespace: str
    key: bytes
    value: bytes
    overwrite: bool = True
    nonce: bytes = b""  # so that the put which made the key is known if it is sent again


class KvGet(Request, tag=70):
    """bytes | None"""

    namespace: str
    key: bytes


class KvDelete(Request, tag=71):
    """int: how many keys went."""

    namespace: str
    key: bytes
    by_prefix: bool = False


class KvList(Request, tag=72):
    """list[bytes]"""

    namespace: str
    prefix: bytes = b""


class ExplainWait(Request, tag=73):
    """str | None: why an actor, a group or else a task with this demand is not running."""

    id: ObjectId | None = None
    demand: Demand | None = None
