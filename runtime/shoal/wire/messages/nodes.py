"""Between agents and the head, and among agents. Tags 160-189."""

from msgspec import Struct

from shoal.model.ids import NodeId, ObjectId, ProcessId
from shoal.model.resources import Demand, NodeInfo, NodeLoad
from shoal.model.specs import ActorSpec, Constructor, JobSpec, SavedState
from shoal.wire.messages.base import Message
from shoal.wire.messages.leases import Cause
from shoal.wire.messages.processes import JobOutcome


class HostedActor(Struct, array_like=True):
    id: ObjectId
    incarnation: int
    worker_id: ProcessId | None  # None until its constructor has returned
    pid: int
    label: str = ""


class ActorEnded(Message, tag=160):
    id: ObjectId
    incarnation: int
    cause: Cause
    detail: str


class RegisterNode(Message, tag=161):
    """The first message on each link to the head: all that a restarted head must learn."""

    cluster_id: str
    info: NodeInfo
    load: NodeLoad
    processes: list[ProcessId]
    jobs: list[JobSpec]
    actors: list[HostedActor]
    ended_actors: list[ActorEnded]
    bundles: dict[bytes, list[int]]
    number: int = 0  # counts this node's registrations
    outcomes: dict[ProcessId, JobOutcome] = {}  # of its drivers that have ended
    watches: bool = False  # as if by `Watch`


class Welcome(Message, tag=162):
    """It follows `Members`, if the node watches or the cluster is small."""

    node_count: int
    ended_jobs: list[ProcessId]


class Fenced(Message, tag=163):
    reason: str


class Heartbeat(Message, tag=164):
    node_count: int = 0  # in the head's answer


class Pending(Struct, array_like=True):
    demand: Demand
    count: int
    name: str = ""
    jobs: list[ProcessId] = []  # of tasks that wait


class Activity(Struct):
    """What a node waits for, and whether it could be removed without loss."""

    pending: list[Pending] = []
    running: list[Pending] = []
    idle_since: float | None = None
    owns_references: bool = False


class LoadReport(Message, tag=165):
    load: NodeLoad
    activity: Activity | None = None  # None if it has not changed


class NodeJoined(Message, tag=166):
    info: NodeInfo
    load: NodeLoad


class Loads(Message, tag=167):
    loads: list[tuple[NodeId, NodeLoad]]


class Watch(Message, tag=168):
    """Asks for `Members`, and then for every `NodeJoined`, `Loads` and `NodeGone`."""

    wanted: bool


class Members(Message, tag=184):
    nodes: list[tuple[NodeInfo, NodeLoad]]
    dead: list[tuple[NodeId, str]]  # only for a node that joins a small cluster


class Seek(Message, tag=185):
    """Answered with a `Shortlist`."""

    demand: Demand


class Shortlist(Message, tag=186):
    demand: Demand
    nodes: list[tuple[NodeInfo, NodeLoad]]


class AskForNeighbours(Message, tag=187):
    """As `DependsOn`, for up to this many more nodes that take objects. The head draws them."""

    count: int


class Standing(Message, tag=188):
    """Of a node on which the agent depends: at first, and when its drain begins."""

    node_id: NodeId
    draining: bool
    has_store: bool
    is_head: bool


class JobStarted(Message, tag=169):
    job: JobSpec


class JobEnded(Message, tag=170):
    job_id: ProcessId


class ProcessGone(Message, tag=171):
    process_id: ProcessId
    outcome: JobOutcome | None = None  # a driver's, which a later message may correct


class CheckProcesses(Message, tag=183):
    """Answered with a `ProcessGone` for each that has ended."""

    process_ids: list[ProcessId]


class StartActor(Message, tag=172):
    spec: ActorSpec
    job: JobSpec
    code: bytes
    constructor: Constructor
    incarnation: int
    restarted: bool
    patience_s: float
    state: SavedState | None = None


class ActorBooked(Message, tag=173):
    """Whether there was room. A `LoadReport` follows in the same frame."""

    id: ObjectId
    incarnation: int
    booked: bool


class ActorReady(Message, tag=174):
    actor: HostedActor


class StopActor(Message, tag=175):
    id: ObjectId
    incarnation: int
    cause: Cause  # KILLED is at once; UNREFERENCED and DRAINED let running calls finish
    detail: str
    orphaned: bool = False  # by its owner or its job: whatever the cause, it runs its hooks
    bequeath: bool = False  # an orphan whose job goes on, and may need what it owns


class ReserveBundles(Message, tag=176):
    group_id: ObjectId
    round: int
    bundles: dict[int, Demand]
    patience_s: float


class BundlesReserved(Message, tag=177):
    group_id: ObjectId
    round: int
    reserved: bool


class ReleaseBundles(Message, tag=178):
    """With no indices the group is removed, and its work is ended."""

    group_id: ObjectId
    indices: list[int] | None = None


class Drain(Message, tag=179):
    deadline_s: float
    reason: str


class NodeLeaving(Message, tag=180):
    reason: str
