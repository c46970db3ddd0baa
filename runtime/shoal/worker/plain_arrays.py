"""Arrays of numbers, which are most of what programs pass, pickled in few steps.

numpy's own reduction pickles a dtype each time, and that costs more than the rest of a call. These
name it by its code. What they give is an ordinary pickle, which needs only numpy to load.
"""

from __future__ import annotations

from collections.abc import Callable
from pickle import PickleBuffer
from typing import Any

_CODES = ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16")


class PlainArrays:
    def __init__(self, numpy: Any) -> None:
        self.ndarray: type = numpy.ndarray
        self.scalar_types = frozenset({numpy.float64, numpy.int64})
        self.reducers: dict[type, Callable[[Any], Any]] = {
            numpy.ndarray: self.reduce,
            numpy.float64: lambda number: (numpy.float64, (float(number),)),
            numpy.int64: lambda number: (numpy.int64, (int(number),)),
        }
        # By identity: a dtype with metadata is equal to one without.
        self._dtypes = [numpy.dtype(code) for code in _CODES]
        self._codes = {id(dtype): dtype.str for dtype in self._dtypes}
        self._from_flat = numpy.frombuffer
        self._from_shaped = numpy.zeros((1, 1)).__reduce_ex__(5)[0]

    def layout_of(self, array: Any) -> tuple[str, tuple[int, ...]] | None:
        """Its dtype's code and its shape, if it is plain."""
        code = self._codes.get(id(array.dtype))
        return (code, array.shape) if code and array.flags.c_contiguous and array.size else None

    def reduce(self, array: Any) -> Any:
        if (layout := self.layout_of(array)) is None:
            return NotImplemented
        code, shape = layout
        if len(shape) == 1:
            return self._from_flat, (PickleBuffer(array), code)
        return self._from_shaped, (PickleBuffer(array), code, shape, "C")
