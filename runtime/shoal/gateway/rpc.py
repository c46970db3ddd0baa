"""What every gRPC service of the gateway shares: the token check, and errors as status codes."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any

import grpc

from shoal.gateway.jobs.submissions import JobStillActiveError, UnknownJobError
from shoal.wire.tokens import Tokens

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

    def __init__(self, tokens: Tokens, on_proven: Callable[[str], object]) -> None:
        """`on_proven` gets the peer of each call that has the token."""
        self._on_proven = on_proven
        self._tokens = tokens

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        given = dict(handler_call_details.invocation_metadata or ()).get("authorization", "")
        scheme, _, token = str(given).partition(" ")
        if scheme == "Bearer" and self._tokens.accepts(token):
            handler = await continuation(handler_call_details)
            return handler and _telling_peer(handler, self._on_proven)
        return grpc.stream_stream_rpc_method_handler(_refuse)


def _telling_peer(handler: Any, tell: Callable[[str], object]) -> Any:
    """gRPC shows the peer to a method, and not to an interceptor."""
    sides = handler.request_streaming, handler.response_streaming
    kind = "_".join("stream" if streams else "unary" for streams in sides)
    method = getattr(handler, kind)

    async def answer(request: Any, context: Any) -> Any:
        tell(context.peer())
        return await method(request, context)

    async def stream(request: Any, context: Any) -> AsyncIterator[Any]:
        tell(context.peer())
        async with aclosing(method(request, context)) as replies:
            async for reply in replies:
                yield reply

    return getattr(grpc, f"{kind}_rpc_method_handler")(
        stream if inspect.isasyncgenfunction(method) else answer,
        handler.request_deserializer,
        handler.response_serializer,
    )


async def _refuse(_requests: object, context: Any) -> Any:
    # Not by `abort`, whose exception would keep the call's buffers until garbage is collected.
    context.set_code(grpc.StatusCode.UNAUTHENTICATED)
    context.set_details("The token is missing or wrong.")


@asynccontextmanager
async def errors_as_status(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except (UnknownJobError, ValueError, ConnectionError) as error:
        code = next(code for kind, code in _CODES if isinstance(error, kind))
        await context.abort(code, str(error)[:_LONGEST_DETAIL_CHARS])
