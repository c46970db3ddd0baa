"""Received memory that its reader may write to.

A bare numpy array arrives read-only, as in Ray. But torch has no read-only tensors, and pandas and
scipy write to their arrays even in methods that only seem to read, such as a sparse `max`.
"""

from __future__ import annotations

import pickle
import sys
from typing import Any

from shoal.model.settings import KIB
from shoal.worker.reductions import Reduced, nth

_LEAST_MAPPED_BYTES = 64 * KIB  # less is quicker to copy


def map_privately(data: memoryview) -> memoryview | None:
    """A copy-on-write view, if `data` is large and lies in shared memory."""
    # A client has no store, and need not be on Linux.
    if len(data) < _LEAST_MAPPED_BYTES or "shoal.store.mapping" not in sys.modules:
        return None
    from shoal.store.client import private_view

    return private_view(data)


def make_writable(data: memoryview) -> memoryview | bytearray:
    return map_privately(data) or bytearray(data)


class Container:
    """A frame or a sparse matrix, from the start of its pickle to the end."""

    def __init__(self) -> None:
        self.is_open = True

    def reduce(self, container: Any) -> tuple[Any, ...]:
        """Its own reduction, with this object after the last part, to learn where that ends."""
        make, args, *rest = container.__reduce_ex__(5)
        if rest and rest[0] is not None:
            return make, args, Reduced(nth, 0, rest[0], self), *rest[1:]
        return nth, (0, Reduced(make, *args), self), *rest

    def __reduce__(self) -> tuple[Any, ...]:
        self.is_open = False
        return bool, ()


def reduce_array(array: Any, reduction: Any = NotImplemented) -> tuple[Any, ...]:
    make, args, *rest = array.__reduce_ex__(5) if reduction is NotImplemented else reduction
    if type(args[0]) is pickle.PickleBuffer:
        args = Reduced(make_writable, args[0]), *args[1:]
    return make, args, *rest
