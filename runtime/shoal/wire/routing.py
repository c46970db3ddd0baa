"""Sends each message to the method that handles its class."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from shoal.wire.host import Link

Handler = Callable[[Link, Any], object]
_Method = TypeVar("_Method", bound=Callable[..., Any])
_marked: dict[str, dict[str, type]] = {}


def handles(kind: type) -> Callable[[_Method], _Method]:
    """Marks a method that takes (link, message)."""

    def mark(method: _Method) -> _Method:
        owner, _, name = f"{method.__module__}.{method.__qualname__}".rpartition(".")
        _marked.setdefault(owner, {})[name] = kind
        return method

    return mark


def routes(*parts: object) -> dict[type, Handler]:
    return {
        kind: getattr(part, name)
        for part in parts
        for cls in type(part).__mro__
        for name, kind in _marked.get(f"{cls.__module__}.{cls.__qualname__}", {}).items()
    }


def deliver(table: dict[type, Handler], link: Link, messages: list[Any]) -> None:
    for message in messages:
        if link.closed:
            return
        if (handler := table.get(type(message))) is None:
            link.close(f"it sent an unexpected {type(message).__name__}")
        else:
            handler(link, message)
