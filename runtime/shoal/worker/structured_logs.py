"""A job's `LoggingConfig`, in one of its processes. Only such a job imports this."""

from __future__ import annotations

import json
import logging
import sys
from typing import Any

from shoal.model import ids
from shoal.model.specs import LogFormat
from shoal.worker.session import session

STANDARD_ATTRIBUTES = frozenset(
    [*vars(logging.LogRecord("", 0, "", 0, "", (), None)), "asctime", "message", "taskName"]
)
_LIBRARIES_LOGGER = "ray"  # it has a handler of its own, and does not propagate
_LIBRARIES_CLOCK = "_ray_timestamp_ns"  # they put it on every record


class _Formatter(logging.Formatter):
    def __init__(self, attributes: list[str]) -> None:
        super().__init__("%(asctime)s\t%(levelname)s %(filename)s:%(lineno)s -- %(message)s")
        self._attributes = attributes

    def _details(self, record: logging.LogRecord) -> dict[str, Any]:
        details = {name: getattr(record, name, None) for name in self._attributes}
        details |= {k: v for k, v in vars(record).items() if k not in STANDARD_ATTRIBUTES}
        details["timestamp_ns"] = details.pop(_LIBRARIES_CLOCK, int(record.created * 1e9))
        return details


class _Text(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = super().format(record)
        return " ".join([line, *(f"{k}={v}" for k, v in self._details(record).items())])


class _Json(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        super().format(record)  # which gives the record its time, message and traceback as text
        names = ["asctime", "levelname", "message", "filename", "lineno", "process"]
        names += ["exc_text"] * bool(record.exc_text)
        usual = {name: getattr(record, name) for name in names}
        return json.dumps(usual | self._details(record), default=str)


FORMATTERS = {"TEXT": _Text, "JSON": _Json}


class _Handler(logging.StreamHandler):  # type: ignore[type-arg]
    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr  # which a program may replace, and close
        vars(record).update((name, value) for name, value in _origin().items() if value)
        super().emit(record)


_handler = _Handler()


def _origin() -> dict[str, str | None]:
    if (backend := session.backend) is None:
        return {}
    execution = backend.execution
    actor, task_id = execution.actor, execution.task_id()
    return {
        "job_id": ids.job_name(backend.job.id),
        "worker_id": backend.process_id.hex(),
        "node_id": backend.membership.node.id.hex(),
        "actor_id": actor.id.hex() if actor else None,
        "task_id": task_id.hex() if task_id else None,
        "task_name": execution.task_name(),
        "task_func_name": execution.function_name(),
        "actor_name": actor.name if actor else None,
    }


def configure(wanted: LogFormat) -> None:
    """It lasts until the next call, also beyond `shutdown`."""
    _handler.setFormatter(FORMATTERS[wanted.encoding](wanted.attributes))
    _handler.setLevel(wanted.level)
    logging.root.setLevel(wanted.level)
    logging.root.addHandler(_handler)
    take_libraries_logs()


def take_libraries_logs() -> None:
    """If `configure` has been called. To be called again once they have set up their logger."""
    if _handler.formatter is not None:
        logger = logging.getLogger(_LIBRARIES_LOGGER)
        logger.setLevel(_handler.level)
        logger.handlers, logger.propagate = [_handler], False
