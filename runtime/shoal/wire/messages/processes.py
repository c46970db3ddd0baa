"""Between an agent and the workers and drivers of its node. Tags 130-159."""

from msgspec import Struct

from shoal.model.ids import NodeId, ProcessId
from shoal.model.resources import NodeInfo
from shoal.model.settings import Settings
from shoal.model.specs import ActorSpec, Constructor, JobSpec, SavedState
from shoal.wire.host import Address
from shoal.wire.messages.base import Message


class Membership(Struct):
    """What a process needs to know of its cluster."""

    cluster_id: str
    settings: Settings
    node: NodeInfo
    head_address: Address


class WorkerSetup(Struct):
    """Handed to a worker as it is forked."""

    membership: Membership
    job: JobSpec
    env_vars: dict[bytes, bytes]
    gpu_ids: list[str]
    sys_path: list[bytes]  # ahead of the interpreter's own
    later_path: list[bytes]
    cwd: bytes
    preload: tuple[str, ...] = ()
    hooked_env: str = ""  # its runtime environment, if that has a set-up hook


class Attach(Message, tag=130):
    """A driver's first message."""

    job: JobSpec


class Attached(Message, tag=131):
    membership: Membership


class JobOutcome(Struct, frozen=True, array_like=True):
    failure: str = ""  # empty if it succeeded
    exit_code: int | None = None


class Leaving(Message, tag=157):
    """From a driver that is about to close its link."""

    outcome: JobOutcome


class Exiting(Message, tag=158):
    """Opens the link on which a driver's exit status will come."""

    job_id: ProcessId


class Exited(Message, tag=159):
    status: bytes  # one byte, which is the last of the frame


class WorkerReady(Message, tag=132):
    """It can be reached. If it has a set-up hook, it takes work only after `HookEnded`."""

    worker_id: ProcessId


class HookEnded(Message, tag=153):
    error: str


class Blocked(Message, tag=133):
    """The running task waits for other work, or has stopped waiting."""

    blocked: bool
    code_id: bytes = b""


class Hurry(Message, tag=134):
    """Others want this worker: report `Idle` without lingering."""

    lease_id: int


class Idle(Message, tag=135):
    lease_id: int


class EndLease(Message, tag=136):
    lease_id: int


class LeaseDone(Message, tag=137):
    """Answers `EndLease` once nothing of that lease runs."""

    lease_id: int


class Spent(Message, tag=138):
    """The worker has reached `max_calls` and starts nothing more."""


class Retire(Message, tag=139):
    """Exit, unless others depend on you. With `only_ask`, just say whether they do."""

    only_ask: bool = False
    forced: bool = False  # even if they do
    bequeath: bool = False  # if they do, hand over to an heir what they need, and exit


class Staying(Message, tag=140):
    needed: bool


class Construct(Message, tag=141):
    spec: ActorSpec
    code: bytes
    constructor: Constructor
    restarted: bool
    incarnation: int
    state: SavedState | None


class Constructed(Message, tag=142):
    error: str = ""
    label: str = ""  # for its output, in place of its class's name


class EndActor(Message, tag=143):
    """Finish the calls that have started, and exit."""

    drained: bool  # so it moves, unless it is orphaned
    orphaned: bool = False  # by its owner, its job or its node: its calls have only a moment
    time_left_s: float = 0.0  # until the drain's deadline
    bequeath: bool = False  # as in `StopActor`


class ActorExiting(Message, tag=144):
    """The actor called `exit_actor`."""


class TidyingUp(Message, tag=152):
    """The worker runs no more calls, and is tidying up. From now on it has a deadline."""

    last_words: str = ""  # the traceback of a `sys.exit`, or of an error of Shoal's own


class DependsOn(Message, tag=156):
    """Asks for a `NodeGone` when each dies, or at once if it has. The agent asks the head."""

    node_ids: list[NodeId]


class NodeGone(Message, tag=145):
    node_id: NodeId
    reason: str


class Output(Message, tag=146):
    """What a worker printed, for its job's driver."""

    label: str
    text: bytes
    is_stderr: bool


class Notice(Message, tag=147):
    """A warning for a job's driver."""

    job_id: ProcessId
    text: str


class HeadChanged(Message, tag=149):
    """The agent had to connect to the head anew, so older links may lead nowhere."""


class FlushOutput(Message, tag=148):
    """Sent back once all that this node's workers have printed is on its way."""
