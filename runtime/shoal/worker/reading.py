"""What `get` and `wait` do alike in a driver and in a client, and the errors that they raise."""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress, count, islice
from operator import attrgetter
from typing import Any

from shoal.model.errors import GetTimeoutError, RaySystemError
from shoal.worker.serialization import deserialize

NO_OBJECT = "This is the nil ObjectRef, or one with a made-up id. It refers to no object."

# The record that a connection keeps of a reference's object, or of a generator's next one.
entry_of = attrgetter("_entry")
_value_of = attrgetter("_entry.value")
_objects_of = attrgetter("_objects")


def check_own(objects: object, waitables: list[Any]) -> None:
    """`objects` are those of the connection that is about to use them."""
    if waitables and set(map(_objects_of, waitables)) != {objects}:
        if None in map(_objects_of, waitables):
            raise ValueError(NO_OBJECT)
        raise ValueError(
            "This ObjectRef was made before shoal.shutdown(), or by another connection, and "
            "its object is gone."
        )


def first_ready(
    waitables: list[Any], wanted: int, is_local: Callable[[Any], bool] | None = None
) -> list[int]:
    """The positions of up to `wanted` that have a value, and whose entry `is_local`."""
    # Iterators keep the scan in C: this runs once for each reference in a `wait` loop.
    positions: Any = compress(count(), map(_value_of, waitables))
    if is_local is not None:
        positions = (each for each in positions if is_local(waitables[each]._entry))
    return list(islice(positions, wanted))


def read_value(data: Any) -> Any:
    try:
        return deserialize(data)
    except Exception as error:
        raise unreadable(error) from error


def unreadable(error: Exception) -> RaySystemError:
    return RaySystemError(f"A value cannot be unpickled in this process: {error!r}")


def timed_out(late: int, total: int, timeout_s: float | None) -> GetTimeoutError:
    return GetTimeoutError(
        f"Get timed out: {late} of {total} objects were not ready after {timeout_s} s. "
        "shoal.explain(ref) says what one is waiting for."
    )


def outlived_its_connection(ref: object) -> ValueError:
    return ValueError(
        f"{ref} was made before shoal.shutdown(), or its connection is lost, and its object is "
        "gone."
    )
