"""Finding the cluster that a program or a command means."""

from __future__ import annotations

import os

from shoal.launch import registry
from shoal.launch.addresses import HTTP_SCHEMES, address_from_environment
from shoal.launch.options import Started
from shoal.model.errors import AuthenticationError
from shoal.model.settings import DEFAULT_CLIENT_PORT, DEFAULT_HEAD_PORT
from shoal.wire import sockets
from shoal.wire.credentials import Credentials
from shoal.wire.head_session import ask_head
from shoal.wire.host import Address
from shoal.wire.messages.head import GetIdentity
from shoal.wire.tokens import TOKEN_FILE_VARIABLE, TOKEN_VARIABLE


def find_cluster(address: str | None = None) -> tuple[Address, Credentials]:
    """With no address, or "auto": the environment's, or the newest cluster on this machine."""
    if address in (None, "", "auto"):
        address = address_from_environment()
    if not address or address == "auto":
        nodes = sorted(registry.running_nodes(), key=lambda node: node.started_by != "cli")
        if not nodes:
            raise ConnectionError(
                "No Shoal cluster is running on this machine. Start one with `shoal start --head`, "
                "or give an address."
            )
        head = sockets.parse_address(nodes[0].address, DEFAULT_HEAD_PORT)
        return head, Credentials(nodes[0].token, nodes[0].security)
    if address.startswith(HTTP_SCHEMES):
        if (local_head := _head_behind(address)) is None:
            raise ConnectionError(f"No cluster on this machine has its dashboard at {address}.")
        address = local_head
    head, credentials = sockets.parse_address(address, DEFAULT_HEAD_PORT), None
    if (local := registry.head_at(head)) is not None:
        head, credentials = sockets.parse_address(local.address, DEFAULT_HEAD_PORT), borrow(local)
    credentials = credentials or Credentials.from_environment()
    if not credentials.token:
        try:  # an address that leads nowhere is the more useful thing to hear of
            ask_head(head, credentials, GetIdentity())
        except AuthenticationError:
            raise AuthenticationError(
                f"The Shoal head at {address} needs the cluster's token. Set {TOKEN_VARIABLE}."
            ) from None
    return head, credentials


def address_for_driver(url: str) -> str:
    """A program cannot run through a dashboard's port, so it takes another way to that cluster."""
    if (local_head := _head_behind(url)) is not None:
        return local_head
    host = sockets.parse_address(url.split("/")[2], 80)[0]
    if host == "localhost" or sockets.is_loopback(host):  # the next port may lead anywhere
        raise ConnectionError(
            f"No cluster on this machine has its dashboard at {url}. If that is a tunnel, a "
            f"program needs one to the client port too, and shoal://HOST:{DEFAULT_CLIENT_PORT} as "
            "its address. `shoal connect` sets up both. `shoal job submit` needs neither."
        )
    return f"shoal://{sockets.format_address(host, DEFAULT_CLIENT_PORT)}"


def _head_behind(url: str) -> str | None:
    return next((node.address for node in registry.nodes_of(registry.running_nodes(), url)), None)


def borrow(node: Started) -> Credentials | None:
    """A local node's credentials, which follow its rotations, unless this process has others."""
    theirs, token = Credentials(node.token, node.security), os.environ.get(TOKEN_VARIABLE)
    if os.environ.get(TOKEN_FILE_VARIABLE) or (token and not theirs.tokens.accepts(token)):
        return None
    return theirs
