"""Custom serializers, for classes that pickle cannot handle."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from shoal.worker.serialization import custom_reducers

T = TypeVar("T")


def register_serializer(
    cls: type[T], *, serializer: Callable[[T], Any], deserializer: Callable[[Any], T]
) -> None:
    """For values that this process sends. The deserializer travels with each of them."""
    if not isinstance(cls, type) or not callable(serializer) or not callable(deserializer):
        raise TypeError("register_serializer takes a class, a serializer and a deserializer.")
    if cls in (
        type(None),
        bool,
        int,
        float,
        str,
        bytes,
        bytearray,
        list,
        tuple,
        dict,
        set,
        frozenset,
    ):
        raise ValueError(f"How the built-in {cls.__name__} is serialized cannot be changed.")
    custom_reducers[cls] = lambda value: (deserializer, (serializer(value),))


def deregister_serializer(cls: type) -> None:
    custom_reducers.pop(cls, None)
