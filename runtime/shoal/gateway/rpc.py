"""What every gRPC service of the gateway shares: errors as status codes."""

from __future__ import annotations

from collections.abc import AsyncIterator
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


@asynccontextmanager
async def errors_as_status(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except (UnknownJobError, ValueError, ConnectionError) as error:
        code = next(code for kind, code in _CODES if isinstance(error, kind))
        await context.abort(code, str(error)[:_LONGEST_DETAIL_CHARS])
