"""Between a caller and the worker that runs its tasks. Tags 1-13, and 44."""

from shoal.model.ids import ObjectId
from shoal.model.specs import Dependency, TaskSpec
from shoal.model.values import Value
from shoal.wire.messages.base import Message


class Define(Message, tag=1):
    """From now on `slot` means this function or method, on this link."""

    slot: int
    spec: TaskSpec
    code: Value | None


class UseLease(Message, tag=2):
    """The calls that follow on this link belong to this lease."""

    lease_id: int


class Call(Message, tag=3):
    slot: int
    task_id: ObjectId
    args: Value
    dependencies: list[Dependency] | None = None
    attempt: int = 0


class Reply(Message, tag=4):
    """The common answer: one small value with no reference inside."""

    task_id: ObjectId
    value: bytes
    started_at: float
    ended_at: float


class Outcome(Message, tag=5):
    """Any other answer. A failed task's last value is its error, and any others are good."""

    task_id: ObjectId
    values: list[Value]
    started_at: float
    ended_at: float
    error: str = ""  # the traceback, for the state API
    retry: bool = False  # the error is one that `retry_exceptions` lists
    yielded: int = 0
    keep_args: bool = False  # hold the arguments until `ArgsDone`


class Fetched(Message, tag=44):
    """A call's arguments took long enough to load for it to be worth a record."""

    task_id: ObjectId
    seconds: float


class Yielded(Message, tag=6):
    task_id: ObjectId
    index: int
    value: Value


class Consumed(Message, tag=7):
    task_id: ObjectId
    count: int


class ArgsDone(Message, tag=8):
    """The owners of the references in the task's arguments know of the worker."""

    task_id: ObjectId


class ResultsDone(Message, tag=9):
    """The owners of the references in a result know of the caller."""

    object_id: ObjectId


class Cancel(Message, tag=10):
    task_id: ObjectId
    recursive: bool


class Forget(Message, tag=12):
    """The caller has dropped this function, so let go of what it captured."""

    code_id: bytes


class Leaving(Message, tag=11):
    """The actor is moving to another node. It has started no call that it has not answered."""


class Progress(Message, tag=13):
    """The state of a progress bar, for the driver of the worker's job."""

    number: int
    description: str
    done: float
    total: float | None
    unit: str
    position: int
    closed: bool
