"""Requests to the head by way of the dashboard's port."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msgspec import msgpack

from shoal.client.dashboard import Dashboard, NotFoundError, RefusedError
from shoal.client.spelling import HTTP_PATH, spelt
from shoal.wire.messages.head import Request

_FOR_THE_WAY_S = 10.0


def ask_over_http(address: str, timeout_s: float) -> Callable[[Request, Any], Any]:
    dashboard, timeout_s = Dashboard(address, {}, verify=True), max(timeout_s, 5.0)

    def ask(request: Request, kind: Any) -> Any:
        path, body = f"{HTTP_PATH}?timeout={timeout_s:f}", msgpack.encode(spelt(request))
        try:
            answer = dashboard.call("POST", path, body, timeout_s + _FOR_THE_WAY_S)
        except NotFoundError:
            raise ConnectionError(
                f"The cluster at {address} answers only for jobs on this port: it is too old, or "
                "it is not Shoal. Give its shoal://HOST:10001 address."
            ) from None
        except RefusedError as error:
            raise ValueError(error.reason) from None
        except RuntimeError as error:
            raise ConnectionError(f"Cannot use {address}. {error}") from None
        return msgpack.decode(answer, type=kind)

    return ask
