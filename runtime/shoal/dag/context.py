"""The defaults of the graphs that this process compiles."""

from __future__ import annotations

import os
from typing import Any, ClassVar

from shoal.model.settings import MIB


def _from_environment(name: str, default: float | None) -> Any:
    for variable in (f"SHOAL_CGRAPH_{name}", f"RAY_CGRAPH_{name}"):
        if text := os.environ.get(variable):
            try:
                return float(text)
            except ValueError:
                raise ValueError(f"{variable} must be a number, not {text!r}.") from None
    return default


class DAGContext:
    __slots__ = ("get_timeout", "submit_timeout", "buffer_size_bytes", "max_inflight_executions")

    _current: ClassVar[DAGContext | None] = None

    def __init__(self) -> None:
        # No limit: a death is noticed without one, and a stage may rightly take hours.
        self.get_timeout: float | None = _from_environment("get_timeout", None)
        self.submit_timeout: float | None = _from_environment("submit_timeout", 10.0)
        self.buffer_size_bytes: int = _from_environment("buffer_size_bytes", MIB)
        self.max_inflight_executions: int = _from_environment("max_inflight_executions", 10)

    @staticmethod
    def get_current() -> DAGContext:
        if DAGContext._current is None:
            DAGContext._current = DAGContext()
        return DAGContext._current
