"""What every gRPC service of the gateway shares: the token check, and errors as status codes."""

from __future__ import annotations

import hmac
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import grpc

from shoal.gateway.jobs.submissions import JobStillActiveError, UnknownJobError

Context = grpc.aio.ServicerContext[Any, Any]

_CODES = (
    (UnknownJobError, grpc.StatusCode.NOT_FOUND),
    (JobStillActiveError, grpc.StatusCode.FAILED_PRECONDITION),
    (ValueError, grpc.StatusCode.INVALID_ARGUMENT),
    (ConnectionError, grpc.StatusCode.UNAVAILABLE),
)
_LONGEST_DETAIL_CHARS = 1000  # it travels in a header, whose size is limited


class RequireToken(grpc.aio.ServerInterceptor):
    """A call without the token never reaches a service, and none of its messages is read."""

    def __init__(self, token: str) -> None:
        self._expected = f"Bearer {token}".encode(errors="surrogateescape")

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        given = dict(handler_call_details.invocation_metadata or ()).get("authorization", "")
        if isinstance(given, str) and hmac.compare_digest(given.encode(), self._expected):
            return await continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(_refuse)


async def _refuse(_requests: object, context: Any) -> Any:
    await context.abort(grpc.StatusCode.UNAUTHENTICATED, "The token is missing or wrong.")


@asynccontextmanager
async def errors_as_status(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except (UnknownJobError, ValueError, ConnectionError) as error:
        code = next(code for kind, code in _CODES if isinstance(error, kind))
        await context.abort(code, str(error)[:_LONGEST_DETAIL_CHARS])
