"""What is constant about a job, a function, an actor and a placement group."""

from msgspec import Struct

from shoal.model.ids import ObjectId, ProcessId
from shoal.model.resources import Demand
from shoal.model.values import Value

STREAMING = -1  # as `num_returns`
DYNAMIC = -2
UNLIMITED = -1  # as a number of retries or restarts
SYSTEM_GROUP = "_ray_system"
TRACE_KEYWORD = "__shoal_trace__"  # the argument in which a traced call has its context


class LogFormat(Struct, frozen=True):
    """What a `LoggingConfig` asks for."""

    encoding: str
    level: int
    attributes: list[str] = []


class JobSpec(Struct, frozen=True):
    id: ProcessId
    namespace: str
    sys_path: list[str] = []  # this and its other paths are as `os_text.escape` gives them
    cwd: str = ""
    log_to_driver: bool = True
    pid: int = 0
    entrypoint: str = ""
    submission_id: str = ""
    ray_alias: bool = False  # in its workers, `import ray` must find Shoal
    ignore_unread: bool = False  # errors that no one reads are not reported
    first_path: list[str] = []  # the folders that come before even what `pip` installs
    working_dir: str = ""  # the driver's folder of which workers have a copy
    parent_id: ProcessId = b""  # the job of the supervisor that started it
    log_format: LogFormat | None = None
    labels_output: bool = True  # its workers' lines are marked with who printed them
    metadata: dict[str, str] = {}
    detaches_actors: bool = False  # those that are given no `lifetime`
    keeps_lineage: bool = True
    records_sites: bool = False  # its processes note the line that makes each object

    @property
    def family_id(self) -> ProcessId:
        """A submitted job's command and its drivers are one family, with one set of files."""
        return self.parent_id or self.id


class Scope(Struct, frozen=True, array_like=True, cache_hash=True):
    """What running code hands down to the tasks and actors that it starts."""

    runtime_env: str = ""  # canonical JSON, or empty
    depth: int = 0
    group_id: bytes | None = None  # the placement group that captures them
    detached: bool = False  # they descend from a detached actor, and so may outlive the job
    edition: int = 0  # of the driver's modules: it changes with each reload
    preload: tuple[str, ...] = ()  # modules that its worker will import; this is not handed down


class TaskSpec(Struct, frozen=True, array_like=True, cache_hash=True):
    """A function or a method with its options: sent once a connection, then named by a slot."""

    name: str
    target: str  # a method's name, or a function's qualified name
    code_id: bytes = b""  # empty for a method
    demand: Demand = Demand()
    scope: Scope = Scope()
    num_returns: int = 1
    max_retries: int = 0
    retry_exceptions: bool | bytes = False  # or a pickled tuple of classes
    max_calls: int = 0
    backpressure: int = 0  # how far a generator may run ahead; 0 is no limit
    concurrency_group: str = ""
    record: bool = True
    labels: tuple[tuple[str, str], ...] = ()  # by which its caller knows it, if it runs again
    traced: bool = False


# A top-level reference among the arguments: its position or keyword, its id and its value.
Dependency = tuple[int | str, ObjectId, Value]
# Arguments too large to travel in a call are stored, and become a dependency at this position.
ALL_ARGUMENTS = -1


class ActorSpec(Struct, frozen=True):
    id: ObjectId
    job_id: ProcessId
    class_name: str
    code_id: bytes
    interface: bytes  # what a handle needs; opaque to the head
    demand: Demand = Demand()
    scope: Scope = Scope()
    name: str = ""
    namespace: str = ""
    detached: bool = False
    max_restarts: int = 0
    max_concurrency: int = 1
    concurrency_groups: dict[str, int] = {}
    is_async: bool = False
    # Calls without retries fail while it restarts, and for each caller at least one does.
    shows_restarts: bool = False
    movable: bool | None = None  # as its options say
    movable_by_default: bool | None = None  # as its class says

    @property
    def is_movable(self) -> bool:
        """A drain moves it to another node with its state."""
        if self.demand.only_node is not None:
            return False
        said = self.movable_by_default if self.movable is None else self.movable
        return bool(self.max_restarts) if said is None else said

    @property
    def may_return(self) -> bool:
        """Its constructor may run again, after a restart or a move."""
        return bool(self.max_restarts) or self.is_movable

    @property
    def leaves_in_a_drain(self) -> bool:
        """Otherwise it runs until the deadline."""
        return self.may_return and self.demand.only_node is None

    @property
    def outlives_its_arguments(self) -> bool:
        """It may be restarted long after its creator, and that one's objects, have gone."""
        return self.detached and self.may_return


class Constructor(Struct, frozen=True):
    """An actor's arguments, once they are all computed."""

    args: Value
    dependencies: list[Dependency] = []


class SavedState(Struct, frozen=True):
    """What a moving actor leaves to its next incarnation: a small value, or an object."""

    data: bytes = b""
    object_id: ObjectId = b""


class GroupSpec(Struct, frozen=True):
    id: ObjectId
    job_id: ProcessId
    bundles: list[Demand]
    strategy: str = "PACK"
    name: str = ""
    namespace: str = ""
    detached: bool = False
    # The group ends with this actor if it is a detached one, and otherwise with the job.
    creator_actor: ObjectId | None = None
