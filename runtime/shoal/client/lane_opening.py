"""How a lane begins, which is a public format.

    client -> gateway   `Exchange`, with LANE_HEADER
    gateway -> client   the stream's first metadata, with a ticket that opens one lane
    client -> gateway   on a new connection to the same port: GREETING
                        TLS starts here, if the stream has it
    client -> gateway   the ticket
    gateway -> client   GREETING

The client then ends its half of the stream, and frames take the lane. If it has got no lane, as
behind a proxy that speaks HTTP/2, it sends its first frame on the stream and all stay there.
"""

from __future__ import annotations

import socket
import ssl

from shoal.protocol.channel import Tls
from shoal.wire.host import Address

LANE_HEADER = "shoal-lane"
# No gRPC connection begins with its first byte. A server of HTTP or TLS refuses it at once.
GREETING = b"Shoal client lane, version 1\r\n\r\n"
TICKET_BYTES = 32

_TIMEOUT_S = 3.0


def open_lane(address: Address, tls: Tls | None, ticket: bytes) -> socket.socket:
    """Raises OSError or ValueError."""
    context = None if tls is None else _trusting(tls)
    sock = socket.create_connection(address, _TIMEOUT_S)
    try:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.sendall(GREETING)
        if tls is not None and context is not None:
            sock = context.wrap_socket(sock, server_hostname=tls.server_name or address[0])
        sock.sendall(ticket)
        answer = b""
        while answer != GREETING:
            answer += (part := sock.recv(len(GREETING) - len(answer)))
            if not (part and GREETING.startswith(answer)):
                raise ConnectionError("what answered has taken no ticket")
        sock.setblocking(False)
    except BaseException:
        sock.close()
        raise
    return sock


def _trusting(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_verify_locations(cadata=tls.ca_pem.decode("ascii", "ignore"))
    return context
