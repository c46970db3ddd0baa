"""What processes are doing at this moment, and what that waits for. Loaded only when asked."""

from __future__ import annotations

from msgspec import Struct

from shoal.model.ids import ObjectId, ProcessId
from shoal.model.resources import Demand

# Whose code a frame is.
USER, LIBRARY, PYTHON, SHOAL = ORIGINS = ("user", "library", "python", "shoal")
# What has read a process.
ITSELF, PY_SPY, FAULTHANDLER = "itself", "py-spy", "faulthandler"


class Frame(Struct, array_like=True, frozen=True):
    function: str
    file: str
    line: int
    origin: str = USER  # the agent fills in these two
    code: str = ""


class Call(Struct):
    """A task, an actor's call or a constructor that has started."""

    id: ObjectId
    name: str
    running_s: float | None = None
    demand: Demand | None = None  # what a task has booked
    group: str = ""  # an actor's concurrency group


class Wait(Struct):
    ids: list[ObjectId]  # objects that have no value yet, or a placement group
    needed: int  # how many of those must come
    is_timed: bool = False
    unlisted: int = 0


class Thread(Struct):
    """Or a coroutine that is suspended."""

    name: str
    frames: list[Frame]  # the outermost first
    call: Call | None = None
    wait: Wait | None = None
    is_coroutine: bool = False
    holds_gil: bool = False
    is_in_debugger: bool = False


class Process(Struct):
    id: ProcessId
    job_id: ProcessId
    pid: int
    is_driver: bool
    actor_id: ObjectId | None = None
    threads: list[Thread] = []
    in_line: list[ObjectId] = []  # the first of the calls that have arrived and not started
    read_by: str = ITSELF  # or nothing, and `note` says why
    is_silent: bool = False
    note: str = ""


class Look(Struct):
    """The body of a question for stacks."""

    job_ids: list[ProcessId] | None = None
    internals: bool = False  # keep Shoal's own frames and threads
    native: bool = False


class Sampling(Struct):
    """The body of a question for a profile. It is put again until it is answered in full."""

    token: bytes
    duration_s: float
    rate_hz: int
    on_cpu: bool = False  # leave out threads that sleep or wait
    internals: bool = False
    native: bool = False


class Samples(Struct):
    id: ProcessId
    stacks: list[tuple[list[Frame], int]] = []  # each with the number of times that it was seen
    read_by: str = ITSELF
    note: str = ""


class Unfinished(Struct):
    """A task as its owner knows it."""

    id: ObjectId
    name: str
    state: str
    demand: Demand
    group: str = ""
    actor_id: ObjectId | None = None
    worker_id: ProcessId = b""  # once it is sent
    after: list[ObjectId] = []  # the arguments that it lacks
    behind: ObjectId | None = None  # an earlier call to its actor that lacks one
    peers: int = 0  # tasks of its name that have finished, and are remembered
    usual_s: float = 0.0  # their median


class Stop(Struct):
    """Code that is held for a debugger."""

    id: str
    name: str
    task_id: ObjectId | None
    pid: int
    frame: Frame
    error: str  # for a post-mortem
    stopped_at: float


class Exchange(Struct):
    """One turn with a debugger. Taking it twice does no harm."""

    stop_id: str
    offset: int = 0  # of the output that has been read
    line: str | None = None
    prompt: int = 0  # the one that `line` answers


class Transcript(Struct):
    text: str = ""
    offset: int = 0
    prompt: int = 0  # the number of the one that is open, if any
    is_over: bool = False
