"""Opens gRPC channels to a gateway, with the cluster's token on every call.

gRPC's own call credentials refuse to travel without TLS, so interceptors add the token.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import grpc

Options = Sequence[tuple[str, Any]]

_DEFAULT_OPTIONS: dict[str, Any] = {
    "grpc.max_receive_message_length": -1,
    "grpc.max_send_message_length": -1,
    # gRPC's backoff grows to two minutes, and a replaced head is back in seconds.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 2000,
    # A name that stands for the head's pod would be looked up only every 30 s.
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    # Otherwise a new channel inherits the backoff of an older one to the same address.
    "grpc.use_local_subchannel_pool": 1,
}


@dataclass(frozen=True)
class Tls:
    """What a client needs to trust a gateway."""

    ca_pem: bytes
    server_name: str | None = None  # the name to expect in its certificate, if not the address

    @classmethod
    def from_folder(cls, folder: str, server_name: str | None = None) -> Tls:
        path = Path(folder, "ca.crt")
        try:
            return cls(path.read_bytes(), server_name)
        except OSError as error:
            raise ValueError(
                f"SHOAL_TLS_DIR is set, but {path} cannot be read: {error.strerror}."
            ) from None

    @classmethod
    def of_token(cls, token: str) -> Tls:
        """Trusts only a gateway that holds this token."""
        from shoal.wire.certificates import derive

        bundle = derive(token)
        return cls(bundle.ca_pem, bundle.name)


def open_channel(
    target: str, token: str | None, tls: Tls | None = None, options: Options = ()
) -> grpc.Channel:
    """A blocking channel to `target` (HOST:PORT). It connects on first use."""
    header = _header(token)
    if tls is None:
        channel = grpc.insecure_channel(target, _options(tls, options))
    else:
        credentials = grpc.ssl_channel_credentials(tls.ca_pem)
        channel = grpc.secure_channel(target, credentials, _options(tls, options))
    return grpc.intercept_channel(channel, _AddToken(header)) if header else channel


def open_aio_channel(
    target: str, token: str | None, tls: Tls | None = None, options: Options = ()
) -> grpc.aio.Channel:
    """An asyncio channel to `target` (HOST:PORT). It connects on first use."""
    header = _header(token)
    # An asyncio channel takes each interceptor for one kind of call only.
    kinds = (_AioUnaryUnary, _AioUnaryStream, _AioStreamUnary, _AioStreamStream)
    interceptors: list[Any] = [kind(header) for kind in kinds] if header else []
    if tls is None:
        return grpc.aio.insecure_channel(target, _options(tls, options), interceptors=interceptors)
    credentials = grpc.ssl_channel_credentials(tls.ca_pem)
    return grpc.aio.secure_channel(
        target, credentials, _options(tls, options), interceptors=interceptors
    )


def _header(token: str | None) -> tuple[str, str] | None:
    if not token:
        return None
    # gRPC's own complaint about such a value would quote it.
    if not (token.isascii() and token.isprintable()):
        raise ValueError("The token may hold only printable ASCII. Does it end in a line break?")
    return "authorization", f"Bearer {token}"


def _options(tls: Tls | None, extra: Options) -> Options:
    options = dict(_DEFAULT_OPTIONS)
    if tls is not None and tls.server_name:
        options["grpc.ssl_target_name_override"] = tls.server_name
    options.update(extra)
    return list(options.items())


class _CallDetails(NamedTuple):
    method: str
    timeout: float | None
    metadata: Sequence[tuple[str, Any]]
    credentials: grpc.CallCredentials | None
    wait_for_ready: bool | None
    compression: grpc.Compression | None


class _AddToken(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    def __init__(self, header: tuple[str, str]) -> None:
        self._header = header

    def _intercept(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        call = client_call_details
        metadata = (*(call.metadata or ()), self._header)
        details = _CallDetails(
            call.method,
            call.timeout,
            metadata,
            call.credentials,
            call.wait_for_ready,
            call.compression,
        )
        return continuation(details, request)

    intercept_unary_unary = intercept_unary_stream = _intercept
    intercept_stream_unary = intercept_stream_stream = _intercept  # type: ignore[assignment]


class _AioAddToken:
    def __init__(self, header: tuple[str, str]) -> None:
        self._header = header

    async def _intercept(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        metadata = grpc.aio.Metadata(*(client_call_details.metadata or ()), self._header)
        return await continuation(client_call_details._replace(metadata=metadata), request)

    intercept_unary_unary = intercept_unary_stream = _intercept
    intercept_stream_unary = intercept_stream_stream = _intercept


class _AioUnaryUnary(_AioAddToken, grpc.aio.UnaryUnaryClientInterceptor):
    pass


class _AioUnaryStream(_AioAddToken, grpc.aio.UnaryStreamClientInterceptor):
    pass


class _AioStreamUnary(_AioAddToken, grpc.aio.StreamUnaryClientInterceptor):
    pass


class _AioStreamStream(_AioAddToken, grpc.aio.StreamStreamClientInterceptor):
    pass
