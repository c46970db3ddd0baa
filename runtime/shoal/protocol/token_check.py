"""A gRPC server's check of the cluster's token."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

import grpc

from shoal.wire.tokens import Tokens


class RequireToken(grpc.aio.ServerInterceptor):
    """A call without the token never reaches a service, and none of its messages is read."""

    def __init__(self, tokens: Tokens, on_proven: Callable[[str], object] | None = None) -> None:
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
            if handler is None or self._on_proven is None:
                return handler
            return _telling_peer(handler, self._on_proven)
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
