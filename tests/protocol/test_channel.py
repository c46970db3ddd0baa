import asyncio
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from shoal.protocol.channel import Tls, open_aio_channel, open_channel


def header(_request, context):
    return dict(context.invocation_metadata()).get("authorization", "none").encode()


def headers(request, context):
    yield header(request, context)


@pytest.fixture
def server():
    methods = {
        "UnaryUnary": grpc.unary_unary_rpc_method_handler(header),
        "UnaryStream": grpc.unary_stream_rpc_method_handler(headers),
        "StreamUnary": grpc.stream_unary_rpc_method_handler(header),
        "StreamStream": grpc.stream_stream_rpc_method_handler(headers),
    }
    with ThreadPoolExecutor(2) as pool:
        server = grpc.server(pool, [grpc.method_handlers_generic_handler("Echo", methods)])
        yield server
        server.stop(None).wait()


def serve(server):
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    return f"127.0.0.1:{port}"


def test_every_kind_of_blocking_call_carries_the_token(server):
    with open_channel(serve(server), "secret") as channel:
        replies = [
            channel.unary_unary("/Echo/UnaryUnary")(b""),
            *channel.unary_stream("/Echo/UnaryStream")(b""),
            channel.stream_unary("/Echo/StreamUnary")(iter([])),
            *channel.stream_stream("/Echo/StreamStream")(iter([])),
        ]
    assert replies == [b"Bearer secret"] * 4


def test_every_kind_of_asyncio_call_carries_the_token(server):
    async def call(target):
        async with open_aio_channel(target, "secret") as channel:
            return [
                await channel.unary_unary("/Echo/UnaryUnary")(b""),
                *[r async for r in channel.unary_stream("/Echo/UnaryStream")(b"")],
                await channel.stream_unary("/Echo/StreamUnary")(iter([])),
                *[r async for r in channel.stream_stream("/Echo/StreamStream")(iter([]))],
            ]

    assert asyncio.run(call(serve(server))) == [b"Bearer secret"] * 4


def test_a_token_with_a_line_break_is_refused_without_being_shown():
    with pytest.raises(ValueError, match="line break") as caught:
        open_channel("127.0.0.1:1", "secret\n")
    assert "secret" not in str(caught.value)


def test_tls_checks_the_server_s_name(server, tmp_path):
    key, certificate = tmp_path / "tls.key", tmp_path / "ca.crt"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=head -days 1"
    subprocess.run(
        [*request.split(), "-addext=subjectAltName=DNS:head", "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    credentials = grpc.ssl_server_credentials([(key.read_bytes(), certificate.read_bytes())])
    target = f"127.0.0.1:{server.add_secure_port('127.0.0.1:0', credentials)}"
    server.start()

    def call(name=None):
        with open_channel(target, "secret", Tls.from_folder(str(tmp_path), name)) as channel:
            return channel.unary_unary("/Echo/UnaryUnary")(b"", timeout=10)

    with pytest.raises(grpc.RpcError):
        call()
    assert call("head") == b"Bearer secret"


def test_a_tls_folder_without_a_ca_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"ca\.crt cannot be read"):
        Tls.from_folder(str(tmp_path))
