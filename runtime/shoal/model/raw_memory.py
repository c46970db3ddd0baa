"""Memory at a known address, as a buffer. It works on any system."""

from __future__ import annotations

import ctypes


class Exporter(ctypes.Array):  # type: ignore[type-arg]
    """What a view's memory belongs to, as far as Python knows: it dies with the last slice.

    One type of nominal length serves every size, since making a type costs more than a whole fetch.
    """

    _type_ = ctypes.c_ubyte
    _length_ = 2**46
    __slots__ = ("holds",)
    holds: object

    def __reduce__(self) -> str:
        raise TypeError("A buffer of the object store or of a tensor cannot be pickled by itself")


def view_at(address: int, size_bytes: int, holds: object) -> memoryview:
    """It keeps `holds` alive, which must keep the memory there."""
    exporter = Exporter.from_address(address)
    exporter.holds = holds
    return memoryview(exporter).cast("B")[:size_bytes]
