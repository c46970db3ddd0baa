"""Between a caller and an agent, about leases. `node/leases.py` explains them. Tags 30-49."""

import enum

from shoal.model.ids import NodeId, ProcessId
from shoal.model.resources import Demand
from shoal.model.specs import JobSpec, Scope
from shoal.model.values import Stored
from shoal.wire.messages.base import Message


class Cause(enum.IntEnum):
    """Why work was refused, or why a worker ended."""

    CRASH = 0
    OUT_OF_MEMORY = 1
    NODE_DIED = 2
    DRAINED = 3
    GROUP_REMOVED = 4
    UNSCHEDULABLE = 5
    RUNTIME_ENV = 6
    KILLED = 7
    EXITED = 8  # by `exit_actor`
    CONSTRUCTOR = 9  # it failed, or the worker's set-up hook did
    BUSY = 10  # try another node
    CROWDED_OUT = 11  # killed for memory that other tasks were using too
    UNREFERENCED = 12


class Join(Message, tag=30):
    """The first message to each agent: the job for which the sender wants workers."""

    job: JobSpec


class RequestLease(Message, tag=31):
    request_id: int
    name: str
    code_id: bytes
    demand: Demand
    scope: Scope
    args: list[Stored]
    retriable: bool
    sticky: bool = False  # run here if there is room
    hops: int = 0
    patience_s: float | None = None  # refuse as BUSY after this long
    draining: list[NodeId] = []  # nodes that have sent it away for that reason


class CancelRequest(Message, tag=32):
    request_id: int


class Backlog(Message, tag=33):
    """How many tasks wait behind this request, with no request of their own."""

    request_id: int
    count: int


class Granted(Message, tag=34):
    request_id: int
    lease_id: int
    worker_id: ProcessId
    pull_s: float = 0.0  # how long the arguments took to reach the node's store


class Redirected(Message, tag=35):
    request_id: int
    node_id: NodeId
    draining: bool = False  # the sender is


class Refused(Message, tag=36):
    request_id: int
    cause: Cause
    detail: str = ""


class ArgsMissing(Message, tag=37):
    """Each failure is a key, the name of a `Miss` and a detail."""

    request_id: int
    failures: list[tuple[bytes, str, str]]


class ReturnLease(Message, tag=38):
    """Every call on the lease has been answered."""

    lease_id: int


class RecallLease(Message, tag=39):
    """End the lease. With `kill_index`, kill its worker if that call is the one running."""

    lease_id: int
    kill_index: int = -1
    bequeath: bool = False  # the worker first hands over what others need of it


class LeaseEnded(Message, tag=40):
    """The first `started` calls on the lease were started, and no other ever will be."""

    lease_id: int
    started: int


class AskWhyLost(Message, tag=41):
    """The link to this worker broke."""

    lease_id: int
    worker_id: ProcessId


class WorkerLost(Message, tag=42):
    """Answers `AskWhyLost`. Any `LeaseEnded` came before it."""

    lease_id: int
    cause: Cause
    detail: str


class Parting(Message, tag=43):
    """The node has drained. Sent back once the caller has read all the answers of its workers."""


class Farewell(Message, tag=45):
    """The caller is ending by plan. It has had every answer, but on these leases."""

    unanswered: list[int]
