"""How the commands that look inside a cluster reach it."""

from __future__ import annotations

import os

import click

import shoal


def _connect(ctx: click.Context, _param: object, address: str | None) -> str | None:
    """Through the gateway, the command is a client, and its queries use that connection."""
    meant = address or os.environ.get("SHOAL_ADDRESS") or os.environ.get("RAY_ADDRESS") or ""
    if not meant.startswith(("shoal://", "ray://")):
        return address
    shoal.init(meant, log_to_driver=False)
    ctx.call_on_close(shoal.shutdown)
    return None


address_option = click.option(
    "--address",
    callback=_connect,
    metavar="ADDRESS",
    help="The head's HOST:PORT, or shoal://HOST:PORT from outside the cluster. "
    "[default: SHOAL_ADDRESS, or the cluster on this machine]",
)
timeout_option = click.option(
    "--timeout",
    type=float,
    default=30,
    show_default=True,
    help="Seconds for the query. A process that is silent for a tenth of them is left out.",
)
