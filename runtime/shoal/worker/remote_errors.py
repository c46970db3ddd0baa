"""Exceptions on their way from the code that raised them to the code that calls `get`."""

from __future__ import annotations

import os
import pickle
import reprlib
import traceback

from shoal.model.errors import (
    RayError,
    RayTaskError,
    UnserializableException,
    UserCodeException,
    exception_state,
    rebuild_exception,
)
from shoal.model.settings import MAX_ERROR_BYTES, MIB
from shoal.model.values import Failed
from shoal.worker.reductions import Reduced
from shoal.worker.serialization import Serialized, deserialize, serialize

_OWN_FRAMES = os.path.join(os.path.dirname(__file__), "execution")
_DATA_FRAMES = os.path.join("ray", "data", "_internal")  # Data tells users that these are left out
_LINE_CHARS = MIB


class _TooLarge(ValueError):
    pass


def describe(error: BaseException, name: str, ip: str) -> str:
    """A traceback that starts at the user's code."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename.startswith(_OWN_FRAMES):
        frames = frames.tb_next
    try:
        summary = traceback.TracebackException(type(error), error, frames, compact=True)
        if isinstance(error, UserCodeException):
            _drop_library_frames(summary)
        lines = list(summary.format())
    except Exception:  # from a `__getattr__` of its own
        lines = [*traceback.format_tb(frames), f"{type(error).__name__}: {_args_of(error)}"]
    lines = [each if len(each) <= _LINE_CHARS else f"{each[:_LINE_CHARS]}...\n" for each in lines]
    text = f"shoal::{name}() (pid={os.getpid()}, ip={ip})\n{''.join(lines).rstrip()}"
    return text.encode(errors="backslashreplace").decode()


def _drop_library_frames(summary: traceback.TracebackException | None) -> None:
    while summary is not None:
        summary.stack[:] = [each for each in summary.stack if _DATA_FRAMES not in each.filename]
        summary = summary.__cause__


def _args_of(error: BaseException) -> str:
    return ", ".join(map(reprlib.repr, error.args))


def root_cause(error: BaseException) -> BaseException:
    return (error.cause or error) if isinstance(error, RayTaskError) else error


def pack_error(error: BaseException, name: str, text: str) -> tuple[Failed, Serialized]:
    """The cause is pickled apart, so that the text arrives even where its class is unknown."""
    cause = _serialize_cause(root_cause(error))
    data = pickle.dumps((name, text, cause.to_bytes()), 5)
    return Failed(data, cause.ref_ids(), from_task=True), cause


def _serialize_cause(cause: BaseException) -> Serialized:
    try:
        return _serialize_within(MAX_ERROR_BYTES, cause)
    except Exception:
        pass
    try:  # keep its type, and whatever of it can be sent
        args, state = exception_state(cause)
        args = tuple(map(_or_repr, args))
        state = {name: _or_repr(value) for name, value in state.items()}
        return _serialize_within(
            MAX_ERROR_BYTES, Reduced(rebuild_exception, type(cause), args, state)
        )
    except Exception as problem:
        return serialize(UnserializableException(f"{type(cause)} cannot be pickled: {problem}"))


def _serialize_within(limit_bytes: int, value: object) -> Serialized:
    serialized = serialize(value)
    if serialized.size_bytes > limit_bytes:
        raise _TooLarge(f"it is {serialized.size_bytes} bytes, over the limit of {limit_bytes}")
    return serialized


def _or_repr(value: object) -> object:
    try:
        _serialize_within(MAX_ERROR_BYTES // 8, value)
    except _TooLarge as problem:
        return f"<a {type(value).__name__} was left out: {problem}>"
    except Exception:
        return repr(value)
    return value


def unpack_error(failed: Failed) -> RayError:
    """A new exception each time, since raising one changes it."""
    if failed.from_task:
        name, text, data = pickle.loads(failed.data)
        try:
            cause = deserialize(data)
        except Exception as problem:
            cause = UnserializableException(f"The cause cannot be unpickled here: {problem!r}")
        return RayTaskError(name, text, cause).as_instanceof_cause()
    error: RayError = pickle.loads(failed.data)
    if not failed.dependent:
        return error
    text = (
        f"shoal::{failed.dependent}()\nOne or more of the input arguments for this task could not "
        f"be computed:\n{type(error).__module__}.{type(error).__name__}: {error}"
    )
    return RayTaskError(failed.dependent, text, error).as_instanceof_cause()
