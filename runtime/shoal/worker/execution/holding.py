"""Holding a call for `shoal debug`. The debugger is loaded when one first is."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any

from shoal.model.errors import RayTaskError
from shoal.worker.session import session

_POST_MORTEM_VARIABLES = ("SHOAL_DEBUG_POST_MORTEM", "RAY_DEBUG_POST_MORTEM")


def on_breakpoint(*args: Any, header: str | None = None, **kwargs: Any) -> Any:
    """As `sys.breakpointhook`. PYTHONBREAKPOINT may turn it off, or name another debugger."""
    if os.environ.get("PYTHONBREAKPOINT", "") not in ("", "pdb.set_trace"):
        return sys.__breakpointhook__(*args, **kwargs, **({"header": header} if header else {}))
    return stop_in(sys._getframe(1), header)


def stop_in(frame: FrameType, header: str | None = None) -> None:
    from shoal.worker.introspection import debugger

    backend = session.backend
    execution = backend.execution if backend and backend.execution.is_worker else None
    return debugger.stop_in(frame, execution, header)


def hold_failure(error: BaseException) -> None:
    """If that is asked for. An error that only passes through was held where it was raised."""
    if any(os.environ.get(name, "").lower() in ("1", "true") for name in _POST_MORTEM_VARIABLES):
        if not isinstance(error, RayTaskError) and session.backend is not None:
            from shoal.worker.introspection import debugger

            debugger.post_mortem(error, session.backend.execution)
