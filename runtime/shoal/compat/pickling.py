"""`ray.cloudpickle`: cloudpickle, with the serializers that this process has registered.

Its pickles may be kept, or read where there is no Shoal, so they name nothing of Shoal's.
"""

from __future__ import annotations

import io
import sys
from collections.abc import Callable
from types import CodeType
from typing import IO, Any

import cloudpickle as _cloudpickle

from shoal.worker.serialization import custom_reducers, reduce_code

__all__ = _cloudpickle.__all__

cloudpickle = sys.modules[__name__]  # Ray's package holds a module with the same functions


class Pickler(_cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        if type(obj) in custom_reducers:
            return custom_reducers[type(obj)](obj)
        if type(obj) is CodeType:
            return reduce_code(obj)
        return super().reducer_override(obj)


CloudPickler = Pickler


def dump(
    obj: Any,
    file: IO[bytes],
    protocol: int | None = None,
    buffer_callback: Callable[[Any], object] | None = None,
) -> None:
    Pickler(file, protocol, buffer_callback).dump(obj)


def dumps(
    obj: Any, protocol: int | None = None, buffer_callback: Callable[[Any], object] | None = None
) -> bytes:
    file = io.BytesIO()
    dump(obj, file, protocol, buffer_callback)
    return file.getvalue()


dumps_debug = dumps  # Ray's only rewords the error


def __getattr__(name: str) -> Any:
    return getattr(_cloudpickle, name)
