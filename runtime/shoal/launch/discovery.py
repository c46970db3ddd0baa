"""Finding the cluster that a program or a command means."""

from __future__ import annotations

import os

from shoal.launch import registry
from shoal.launch.addresses import address_from_environment
from shoal.launch.options import Started
from shoal.model.errors import AuthenticationError
from shoal.model.settings import DEFAULT_HEAD_PORT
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


def borrow(node: Started) -> Credentials | None:
    """A local node's credentials, which follow its rotations, unless this process has others."""
    theirs, token = Credentials(node.token, node.security), os.environ.get(TOKEN_VARIABLE)
    if os.environ.get(TOKEN_FILE_VARIABLE) or (token and not theirs.tokens.accepts(token)):
        return None
    return theirs
