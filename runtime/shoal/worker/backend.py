"""What the public API needs of a connection. `Core` is one, and the gRPC client another."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from shoal.model.ids import ObjectId
    from shoal.model.specs import ActorSpec, GroupSpec, JobSpec, TaskSpec
    from shoal.model.values import Value
    from shoal.wire.messages.head import ActorRow, Request
    from shoal.wire.messages.processes import Membership
    from shoal.worker.execution.context import Execution
    from shoal.worker.node_access import NodeAccess
    from shoal.worker.object_ref import ObjectRef

# Takes a call's arguments. Returns a reference, a list of them, a generator or None.
Submit = Callable[[tuple[Any, ...], dict[str, Any]], Any]


class Code(NamedTuple):
    """A serialized function or class."""

    id: bytes
    value: Value
    captured: object  # keeps alive the references that it needs


class Objects(Protocol):
    def put(self, value: object) -> ObjectRef[Any]: ...

    def get_one(self, ref: ObjectRef[Any], timeout_s: float | None) -> Any: ...

    def get(self, refs: list[ObjectRef[Any]], timeout_s: float | None) -> list[Any]: ...

    def wait(
        self, waitables: list[Any], wanted: int, timeout_s: float | None, fetch_local: bool
    ) -> list[int]:
        """The positions of up to `wanted` that are ready, in order."""

    def when_ready(
        self, ref: ObjectRef[Any], callback: Callable[[Callable[[], Any]], object]
    ) -> Callable[[], None]:
        """`callback` must not block. It gets a function that returns the value or raises.

        Returns a function that cancels the wait.
        """

    def when_made(self, ref: ObjectRef[Any], callback: Callable[[], object]) -> Callable[[], None]:
        """Likewise, but the value may stay where it is. The connection's end calls back too."""

    def free(self, refs: list[ObjectRef[Any]]) -> None: ...

    def export_ref(self, ref: ObjectRef[Any], in_band: bool) -> Any:
        """What a pickled reference carries besides its id. Out of band, pin it for good."""

    def import_ref(self, object_id: ObjectId, hint: Any) -> ObjectRef[Any]: ...

    def drop(self, entry: Any) -> None:
        """A reference is being finalized. This must take no lock."""


class Calls(Protocol):
    def export(self, target: object, name: str, inline: bool = False) -> Code: ...

    def bind_task(self, spec: TaskSpec, code: Code) -> Submit: ...

    def bind_method(
        self, spec: TaskSpec, actor_id: ObjectId, in_order: bool, max_pending: int
    ) -> Submit: ...

    def create_actor(
        self,
        spec: ActorSpec,
        code: Code,
        in_order: bool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> ObjectRef[Any] | ActorRow | None:
        """The reference that counts its handles, None if detached, or the holder of its name."""

    def follow_actor(self, actor_id: ObjectId, in_order: bool) -> Callable[[], str | None]:
        """A function that gives the actor's state as last heard here, and never waits."""

    def kill_actor(self, actor_id: ObjectId, restart: bool) -> None: ...

    def cancel(self, ref: ObjectRef[Any], force: bool, recursive: bool) -> None: ...


class Groups(Protocol):
    def create(self, spec: GroupSpec) -> None: ...

    def remove(self, group_id: ObjectId) -> None: ...

    def wait(self, group_id: ObjectId, timeout_s: float | None) -> bool: ...

    def ready(self, group_id: ObjectId, value: object) -> ObjectRef[Any]:
        """A reference that gets `value` when the group is placed."""

    def wait_until_known(self, group_id: ObjectId) -> None:
        """Call before its id leaves this process."""


class Backend(Protocol):
    @property
    def membership(self) -> Membership: ...

    @property
    def job(self) -> JobSpec: ...

    @property
    def process_id(self) -> bytes: ...

    @property
    def objects(self) -> Objects: ...

    @property
    def calls(self) -> Calls: ...

    @property
    def groups(self) -> Groups: ...

    @property
    def execution(self) -> Execution: ...

    @property
    def node_access(self) -> NodeAccess | None:
        """None in a client."""

    def new_id(self, index: int = 0) -> ObjectId: ...

    def put_for(self, value: object, actor_id: ObjectId, in_order: bool) -> ObjectRef[Any]:
        """Put a value that the actor will own."""

    def put_to_keep(self, value: object) -> ObjectRef[Any]:
        """Put a value for `keep_copies`, with an owner that may outlive this node."""

    def keep_copies(self, ref: ObjectRef[Any], copies: int) -> int:
        """For one that was just put. Returns on how many nodes it is, once no more are to come.

        That is 0 for a value that is in no store: a small one, or one that is lost already.
        """

    def ask(self, request: Request, kind: Any = Any) -> Any:
        """Ask the head, and wait. A refusal is a ValueError."""

    def explain(self, ref: ObjectRef[Any]) -> str: ...

    def close(self) -> None: ...
