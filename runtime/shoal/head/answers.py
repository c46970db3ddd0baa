"""Turning a method that returns a result into a handler that answers a request."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import msgspec

from shoal.wire.host import Link
from shoal.wire.messages.head import Answer, Request
from shoal.wire.routing import handles


class Refusal(Exception):
    """Its text becomes a ValueError at the caller."""


def reply(link: Link, request: Request, result: object) -> None:
    """For a handler that answers later. An exception is a refusal."""
    if isinstance(result, Exception):
        link.send(Answer(request.request_id, b"", str(result)))
    else:
        link.send(Answer(request.request_id, msgspec.msgpack.encode(result)))


def answers(kind: type[Request]) -> Callable[[Callable[..., Any]], Callable[..., None]]:
    def decorate(method: Callable[..., Any]) -> Callable[..., None]:
        @wraps(method)
        def handler(self: object, link: Link, request: Request) -> None:
            try:
                result = method(self, link, request)
            except Refusal as refusal:
                result = refusal
            reply(link, request, result)

        return handles(kind)(handler)

    return decorate
