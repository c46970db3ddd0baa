"""Starting and ending tracing in a driver and in a worker. It loads without OpenTelemetry."""

from __future__ import annotations

import json
import re
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from shoal.model.errors import RayError
from shoal.model.specs import TRACE_KEYWORD
from shoal.wire.messages.inspection import FAREWELL, Findings, Question, Survey
from shoal.worker.backend import Backend
from shoal.worker.session import session

if TYPE_CHECKING:
    from shoal.worker.session import Tracer

_DRIVER_FLUSH_S = 3.0
_WORKER_FLUSH_S = 1.0

_lock = threading.Lock()
_started: dict[str, Tracer] = {}
_failed: set[str] = set()


def in_driver(switch: str, hook: object) -> Tracer:
    if switch.lower() not in ("", "0", "false", "1", "true"):
        raise ValueError(f"SHOAL_TRACING must be 1 or 0, not {switch!r}.")
    if hook is None:
        return _start("")
    if not (isinstance(hook, str) and re.fullmatch(r"[\w.]+:[\w.]+", hook)):
        raise ValueError(f"_tracing_startup_hook must be 'module:function', not {hook!r}.")
    return _start(hook)


def _start(hook: str) -> Tracer:
    try:
        from shoal.worker.tracing.spans import Tracing

        return _started.get(hook) or _started.setdefault(hook, Tracing(hook))
    except ImportError as error:
        if "opentelemetry" not in str(error):
            raise
        raise ImportError(f"Tracing needs `pip install 'shoal[tracing]'`: {error}.") from error


def finish(tracing: Tracer, backend: Backend, ends_cluster: bool) -> None:
    """As a driver disconnects. Workers of a cluster that goes on are asked by their nodes."""
    if ends_cluster and (node := backend.node_access) is not None:
        farewell = Survey(Question(FAREWELL, patience_s=2 * _WORKER_FLUSH_S))
        with suppress(RayError, OSError, RuntimeError):
            node.ask_head(farewell, Findings, _DRIVER_FLUSH_S)
    if not tracing.flush(_DRIVER_FLUSH_S):
        text = f"Spans may be lost: their receiver did not take them within {_DRIVER_FLUSH_S:g} s."
        warnings.warn(text, stacklevel=3)


def traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a worker. If it cannot trace, it says why once, and its calls run all the same."""

    def run(*args: Any, **kwargs: Any) -> Any:
        hook, headers = json.loads(kwargs.pop(TRACE_KEYWORD))
        backend = session.backend
        assert backend is not None
        if (tracing := session.tracing or _in_worker(backend, hook)) is None:
            return function(*args, **kwargs)
        return tracing.run(backend, headers, partial(function, *args, **kwargs))

    run.__module__ = getattr(function, "__module__", "")
    return run


def _in_worker(backend: Backend, hook: str) -> Tracer | None:
    with _lock:
        if session.tracing is None and hook not in _failed:
            try:
                session.tracing = tracing = _start(hook)
            except Exception as error:
                _failed.add(hook)
                print(f"shoal: This worker makes no spans. {error!r}", file=sys.stderr)
            else:
                assert backend.node_access is not None
                backend.node_access.before_ending(partial(tracing.flush, _WORKER_FLUSH_S))
    return session.tracing
