"""Where the gateway's gRPC server listens: on Unix sockets that only this process can reach.

gRPC cannot adopt a connection or give one up, so the client port passes it those that are its own.
"""

from __future__ import annotations

import os
import socket
from contextlib import suppress

import grpc

from shoal.launch.private_dirs import runtime_dir
from shoal.protocol.ports import following
from shoal.wire.certificates import Certificates
from shoal.wire.credentials import TLS_VARIABLE


class GrpcSockets:
    def __init__(self, server: grpc.aio.Server, certificates: Certificates | None) -> None:
        """With `certificates`, there is also one for TLS."""
        self._plain = _listen(server, None)
        self._encrypted = None if certificates is None else _listen(server, following(certificates))

    def dial(self, encrypted: bool) -> tuple[socket.socket, str]:
        """Also returns gRPC's name for this peer."""
        path = self._encrypted if encrypted else self._plain
        assert path is not None
        sock = socket.socket(socket.AF_UNIX)
        try:
            sock.setblocking(False)
            sock.bind("")  # Linux makes up a name
            sock.connect(path)
            return sock, f"unix-abstract:{sock.getsockname()[1:].decode()}"
        except BaseException:
            sock.close()
            raise


def _listen(server: grpc.aio.Server, tls: grpc.ServerCredentials | None) -> str:
    """Returns a path that leads there, though its file is gone and so cannot be left behind."""
    folder = os.open(runtime_dir(), os.O_PATH)
    path = f"/proc/self/fd/{folder}/grpc-{os.urandom(8).hex()}"  # a socket's path must be short
    try:
        if tls is None:
            server.add_insecure_port(f"unix:{path}")
        else:
            server.add_secure_port(f"unix:{path}", tls)
        return f"/proc/self/fd/{os.open(path, os.O_PATH)}"
    except RuntimeError:
        also = "" if tls is None else f", or use the key in {TLS_VARIABLE}"
        raise OSError(f"gRPC cannot make a socket in {runtime_dir()}{also}.") from None
    finally:
        with suppress(OSError):
            os.unlink(path)
        os.close(folder)
