"""The nodes that this user runs on this machine, with their tokens, in a private folder.

A node holds a lock on its file for as long as it lives, so a stale file is never mistaken for a
node, nor its pid for the node's.
"""

from __future__ import annotations

import fcntl
import os
import socket
from contextlib import suppress

import msgspec

from shoal.launch.addresses import HTTP_SCHEMES
from shoal.launch.options import Started
from shoal.launch.private_dirs import runtime_dir
from shoal.model.settings import DEFAULT_HEAD_PORT
from shoal.wire import sockets
from shoal.wire.host import Address


def _path(node: Started) -> str:
    return os.path.join(runtime_dir(), f"node-{node.started_by}-{node.node_id}.json")


def register(node: Started) -> None:
    path = _path(node)
    fd = os.open(f"{path}.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    fcntl.flock(fd, fcntl.LOCK_EX)  # never closed
    os.write(fd, msgspec.json.encode(node))
    os.replace(f"{path}.new", path)


def unregister(node: Started) -> None:
    with suppress(OSError):
        os.unlink(_path(node))


def is_running(node: Started) -> bool:
    try:
        with open(_path(node), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False


def all_nodes() -> list[Started]:
    """Newest first, dead ones included."""
    nodes, folder = [], runtime_dir()
    for name in os.listdir(folder):
        if name.startswith("node-") and name.endswith(".json"):
            with suppress(OSError, msgspec.DecodeError), open(f"{folder}/{name}", "rb") as file:
                nodes.append(msgspec.json.decode(file.read(), type=Started))
    return sorted(nodes, key=lambda node: node.started_at, reverse=True)


def is_here(node_id: bytes) -> bool:
    """Whether the node runs in this network namespace."""
    with socket.socket(socket.AF_UNIX) as sock:
        sock.setblocking(False)
        try:
            sock.connect(sockets.local_name(node_id))
        except BlockingIOError:
            pass
        except OSError:
            return False
    return True


def running_nodes() -> list[Started]:
    return [
        node for node in all_nodes() if is_running(node) and is_here(bytes.fromhex(node.node_id))
    ]


def _has_head(node: Started, head: Address) -> bool:
    ip, port = sockets.parse_address(node.address, DEFAULT_HEAD_PORT)
    if port != head[1]:
        return False
    try:
        wanted = sockets.resolve(head[0])
        # A head listens on one address, and people reach for `localhost` all the same.
        return wanted == sockets.resolve(ip) or (node.is_head and wanted == sockets.LOOPBACK)
    except (OSError, UnicodeError):
        return ip == head[0]


def _has_dashboard(node: Started, url: str) -> bool:
    host, port = sockets.parse_address(url.split("/")[2], 80)
    if not node.dashboard_url:
        return False
    own_host, own_port = sockets.parse_address(node.dashboard_url, 0)
    return port == own_port and host in (own_host, "localhost", sockets.LOOPBACK)


def nodes_of(nodes: list[Started], address: str) -> list[Started]:
    """`address` is their head's, or the URL of its dashboard."""
    if address.startswith(HTTP_SCHEMES):
        addresses = {node.address for node in nodes if _has_dashboard(node, address)}
    else:
        head = sockets.parse_address(address, DEFAULT_HEAD_PORT)
        addresses = {node.address for node in nodes if _has_head(node, head)}
    return [node for node in nodes if node.address in addresses]


def head_at(head: Address) -> Started | None:
    """A node on this machine that belongs to the cluster with this head."""
    return next((node for node in running_nodes() if _has_head(node, head)), None)
