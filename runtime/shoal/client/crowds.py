"""Getting in while a burst of strangers fills the gateway's port. It soon makes room."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from typing import TypeVar

import grpc

_PATIENCE_S = 3.0  # also how late an error is when something else hangs up on every caller
_PAUSE_S = 0.1
# gRPC tells these apart only in words.
_HUNG_UP = re.compile("socket closed|reset by peer|broken pipe|handshake read failed", re.I)
_NOT_CONNECTED = re.compile("failed to connect to all addresses", re.I)

T = TypeVar("T")


def past_a_crowd(call: Callable[[], T], repeatable: bool = False) -> T:
    """Calls again if it was turned away unheard. A `repeatable` call may have been heard."""
    give_up_at = 0.0
    while True:
        try:
            return call()
        except grpc.RpcError as error:
            give_up_at = give_up_at or time.monotonic() + _PATIENCE_S
            if not _was_turned_away(error, repeatable) or time.monotonic() > give_up_at:
                raise
        time.sleep(_PAUSE_S)


def _was_turned_away(error: grpc.RpcError, repeatable: bool) -> bool:
    details = error.details() or ""
    if error.code() == grpc.StatusCode.CANCELLED:
        return details == "CANCELLED"  # by the server, where too many calls wait
    hung_up = error.code() == grpc.StatusCode.UNAVAILABLE and _HUNG_UP.search(details)
    return bool(hung_up and (repeatable or _NOT_CONNECTED.search(details)))
