"""Addresses and listening sockets."""

from __future__ import annotations

import socket

from shoal.wire.host import Address

LOOPBACK = "127.0.0.1"
EVERYWHERE = ("0.0.0.0", "::")
_BACKLOG = 4096


def parse_address(text: str, default_port: int) -> Address:
    """Reads `host`, `host:port`, `v6`, `[v6]` and `[v6]:port`."""
    host, port = text.strip(), str(default_port)
    if ":" in host and not host.endswith("]") and not is_ip(host):
        host, _, port = host.rpartition(":")
    if host.startswith("[") and host.endswith("]"):
        host = host[1:-1]
    is_name = host.replace(".", "").replace("-", "").replace("_", "").isalnum()
    is_port = port.isdecimal() and len(port) <= 5 and 0 < int(port) < 65536
    if not (is_port and (is_name or is_ip(host))):
        raise ValueError(f"{text!r} is not an address. Write it as HOST:PORT, or [IPV6]:PORT.")
    return host, int(port)


def format_address(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def family_of(ip: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in ip else socket.AF_INET


def is_ip(host: str) -> bool:
    try:
        socket.inet_pton(family_of(host), host)
    except (OSError, ValueError):
        return False
    return True


def is_loopback(ip: str) -> bool:
    return ip == "::1" or (ip.removeprefix("::ffff:").startswith("127.") and is_ip(ip))


def stays_on_machine(sock: socket.socket) -> bool:
    """By the addresses that it really connects. Not so if that cannot be told."""
    if sock.family == socket.AF_UNIX:
        return True
    try:
        peer = sock.getpeername()[0]
        return is_loopback(peer) or bool(peer == sock.getsockname()[0])
    except OSError:
        return False


def resolve(host: str) -> str:
    """May block. Prefers IPv4, where `localhost` has both."""
    if is_ip(host):
        return host
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return str(min(found, key=lambda row: row[0] != socket.AF_INET)[4][0])


def local_name(peer_id: bytes, purpose: str = "link") -> bytes:
    """An abstract Unix socket: it leaves no file behind, and no long path can break it."""
    return f"\0shoal-{purpose}-{peer_id[:8].hex()}".encode()


def listen_tcp(ip: str, port: int = 0) -> socket.socket:
    sock = socket.socket(family_of(ip))
    try:
        if port:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind((ip, port))
        sock.listen(_BACKLOG)
    except OSError as error:
        sock.close()
        where = format_address(ip, port)
        raise OSError(error.errno, f"Cannot listen on {where}: {error.strerror}") from None
    return sock


def listen_local(name: bytes) -> socket.socket:
    sock = socket.socket(socket.AF_UNIX)
    sock.bind(name)
    sock.listen(_BACKLOG)
    return sock


def outward_ip(towards: str = "192.0.2.1") -> str:
    """This machine's address on the route to a host, by default any far one. Nothing is sent."""
    with socket.socket(family_of(towards), socket.SOCK_DGRAM) as sock:
        try:
            sock.connect((towards, 9))
        except OSError:
            return LOOPBACK
        return str(sock.getsockname()[0])
