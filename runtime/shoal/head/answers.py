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


def answers(kind: type[Request]) -> Callable[[Callable[..., Any]], Callable[..., None]]:
    def decorate(method: Callable[..., Any]) -> Callable[..., None]:
        @wraps(method)
        def handler(self: object, link: Link, request: Request) -> None:
            try:
                result = msgspec.msgpack.encode(method(self, link, request))
            except Refusal as refusal:
                link.send(Answer(request.request_id, b"", str(refusal)))
            else:
                link.send(Answer(request.request_id, result))

        return handles(kind)(handler)

    return decorate
