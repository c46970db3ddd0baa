"""The errors that users see, under Ray's names. `shoal.exceptions` exports them."""

from __future__ import annotations

import pickle
from typing import Any

from shoal.model.values import Failed

# Why a connection, a driver's or a client's, has ended.
SHUT_DOWN = "shoal.shutdown() was called."
FORKED = "A forked child cannot use its parent's Shoal connection."


class RayError(Exception):
    """The base of every error that Shoal raises for remote work."""

    default_message = ""
    intended = False  # the program asked for what caused it, so no one need be told

    def __str__(self) -> str:
        return super().__str__() or self.default_message


def as_value(error: RayError) -> Failed:
    """For Shoal's own errors, which hold only text."""
    return Failed(pickle.dumps(error, 5))


# Raised as themselves, these would quietly end the caller's loop or its process.
_CONTROL_FLOW = (StopIteration, StopAsyncIteration)
_dual_classes: dict[type, type[RayTaskError]] = {}


class RayTaskError(RayError):
    """User code raised `cause`. Where it can be, this is an instance of the cause's class too."""

    def __init__(
        self, function_name: str = "", traceback_str: str = "", cause: BaseException | None = None
    ) -> None:
        Exception.__init__(self, function_name, traceback_str, cause)
        self.function_name = function_name
        self.traceback_str = traceback_str
        self.cause = cause

    def __str__(self) -> str:
        return self.traceback_str

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.function_name, self.traceback_str, self.cause
        return (RayTaskError if type(self) is RayTaskError else _rebuild_dual), fields

    def as_instanceof_cause(self) -> RayTaskError:
        cause = self.cause
        if (
            not isinstance(cause, Exception)
            or isinstance(cause, (*_CONTROL_FLOW, RayTaskError))
            or isinstance(self, type(cause))
        ):
            return self
        try:
            dual = rebuild_exception(_dual_class(type(cause)), *exception_state(cause))
            dual.__dict__.update(
                function_name=self.function_name, traceback_str=self.traceback_str, cause=cause
            )
        except Exception:  # the class cannot be subclassed, or built without its constructor
            return self
        return dual  # type: ignore[return-value]


def _rebuild_dual(function_name: str, text: str, cause: BaseException) -> RayTaskError:
    return RayTaskError(function_name, text, cause).as_instanceof_cause()


def _dual_class(cause_class: type) -> type[RayTaskError]:
    if (dual := _dual_classes.get(cause_class)) is None:
        name = f"RayTaskError({cause_class.__name__})"
        dual = type(name, (RayTaskError, cause_class), {"__module__": RayTaskError.__module__})
        _dual_classes[cause_class] = dual
    return dual


def exception_state(error: BaseException) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Its `args` and its attributes, those in slots and in C fields such as `errno` included."""
    state = dict(vars(error))
    for cls in type(error).__mro__[:-2]:
        for name, field in vars(cls).items():
            is_slot = type(field).__name__ == "member_descriptor"
            if is_slot and getattr(error, name, None) is not None:
                state[name] = getattr(error, name)
    if isinstance(error, (AttributeError, NameError)):
        state.pop("obj", None)  # whatever lacked the attribute: often large or unpicklable
    return error.args, state


def rebuild_exception(
    cls: type[BaseException], args: tuple[Any, ...], state: dict[str, Any]
) -> BaseException:
    """Skips the constructor, whose parameters need not match `args`."""
    native = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    if "exceptions" in state and native.__name__.endswith("ExceptionGroup"):
        error = native.__new__(cls, state["message"], state["exceptions"])  # type: ignore[call-overload]
    else:
        error = native.__new__(cls)  # type: ignore[call-overload]
    object.__setattr__(error, "args", args)  # it may be a frozen dataclass
    for name, value in state.items():
        try:
            object.__setattr__(error, name, value)
        except AttributeError:  # read-only
            pass
    return error  # type: ignore[no-any-return]


class UnserializableException(RayError):
    """Stands in for a cause that could not be carried from the worker."""


class UserCodeException(RayError):
    """A library raises this from an error in a function that its user gave it."""


class OufOfBandObjectRefSerializationException(RayError):  # Ray's spelling
    """A library raises this where a reference must not be pickled."""


class TaskCancelledError(RayError):
    default_message = "The task was cancelled."
    intended = True


class WorkerCrashedError(RayError):
    default_message = "The worker died while it ran the task."


class NodeDiedError(WorkerCrashedError):
    """The task's node died, and the task has no retry left."""


class LocalRayletDiedError(RayError):
    """This process has lost the agent of its own node."""


class OutOfMemoryError(RayError):
    """The worker was killed to keep its node from running out of memory."""


class RayActorError(RayError):
    default_message = "The actor died before it finished the call."

    def __init__(self, message: str = "", actor_id: str | None = None) -> None:
        super().__init__(message)
        self.actor_id = actor_id
        self.actor_init_failed = False
        self.preempted = False

    @property
    def error_msg(self) -> str:
        return str(self)


class ActorDiedError(RayActorError):
    """The actor is gone for good."""


class ActorUnavailableError(RayActorError):
    """The actor may come back. The call may or may not have run."""


class ActorUnschedulableError(RayError):
    pass


class ActorPlacementGroupRemoved(ActorDiedError):
    pass


class ActorOutOfMemoryError(ActorDiedError, OutOfMemoryError):
    pass


class ActorAlreadyExistsError(ValueError, RayError):
    pass


class ActorHandleNotFoundError(ValueError, RayError):
    pass


class AsyncioActorExit(RayError):
    """Raised by `exit_actor` in an async actor."""


class PendingCallsLimitExceeded(RayError):
    pass


class TaskUnschedulableError(RayError):
    pass


class TaskPlacementGroupRemoved(RayError):
    intended = True


class RuntimeEnvSetupError(RayError):
    pass


class GetTimeoutError(RayError, TimeoutError):
    pass


class AuthenticationError(RayError, ConnectionError):
    pass


class RpcError(RayError):
    def __init__(self, message: str = "", rpc_code: int | None = None) -> None:
        super().__init__(message)
        self.rpc_code = rpc_code


class ObjectStoreFullError(RayError):
    pass


class OutOfDiskError(RayError):
    pass


class ObjectLostError(RayError):
    def __init__(self, message: str = "", object_ref_hex: str = "") -> None:
        super().__init__(message)
        self.object_ref_hex = object_ref_hex


class ObjectFetchTimedOutError(ObjectLostError):
    pass


class ObjectFreedError(ObjectLostError):
    intended = True


class OwnerDiedError(ObjectLostError):
    pass


class ObjectReconstructionFailedError(ObjectLostError):
    pass


class ReferenceCountingAssertionError(ObjectLostError, AssertionError):
    pass


class ObjectRefStreamEndOfStreamError(RayError):
    pass


class RaySystemError(RayError):
    pass


class RayChannelError(RaySystemError):
    pass


class RayChannelTimeoutError(RayChannelError, TimeoutError):
    pass


class RayCgraphCapacityExceeded(RaySystemError):
    pass


# Tracebacks and pickles give the public path.
for _value in list(globals().values()):
    if isinstance(_value, type) and issubclass(_value, RayError):
        _value.__module__ = "shoal.exceptions"
