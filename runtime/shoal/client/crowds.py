"""Getting in while a burst of strangers fills the gateway's port. It soon makes room."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from typing import TypeVar

import grpc

_BUSY_PATIENCE_S = 20.0  # the server cancels calls when too many wait
_HUNG_UP_PATIENCE_S = 3.0  # also how late an error is when something else hangs up on every caller
_PAUSE_S = 0.1
# gRPC tells these apart only in words.
_HUNG_UP = re.compile("socket closed|reset by peer|broken pipe|handshake read failed", re.I)
_NOT_CONNECTED = re.compile("failed to connect to all addresses", re.I)

T = TypeVar("T")


def past_a_crowd(call: Callable[[], T], repeatable: bool = False) -> T:
    """Calls again if it was turned away unheard. A `repeatable` call may have been heard."""
    began = 0.0
    while True:
        try:
            return call()
        except grpc.RpcError as error:
            began = began or time.monotonic()
            if time.monotonic() - began >= _patience_s(error, repeatable):
                raise
        time.sleep(_PAUSE_S)


def _patience_s(error: grpc.RpcError, repeatable: bool) -> float:
    details = error.details() or ""
    if error.code() == grpc.StatusCode.CANCELLED and details == "CANCELLED":
        return _BUSY_PATIENCE_S
    hung_up = error.code() == grpc.StatusCode.UNAVAILABLE and _HUNG_UP.search(details)
    return _HUNG_UP_PATIENCE_S if hung_up and (repeatable or _NOT_CONNECTED.search(details)) else 0
