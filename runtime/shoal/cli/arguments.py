"""Options that several commands take."""

from __future__ import annotations

from typing import Any

import click

from shoal.launch.addresses import CLIENT_SCHEMES, address_to_query
from shoal.lifecycle import init, shutdown
from shoal.model.json_text import read_json


def _connect(ctx: click.Context, _param: object, address: str | None) -> str | None:
    """Through the gateway, the command is a client, and its queries use that connection."""
    meant = address or address_to_query()
    if not meant.startswith(CLIENT_SCHEMES):
        return address
    init(meant, log_to_driver=False)
    ctx.call_on_close(shutdown)
    return None


def json_object(_ctx: click.Context, _param: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    try:
        value = read_json(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if not isinstance(value, dict):
        raise click.BadParameter("it must be a JSON object, such as '{\"name\": 1}'")
    return value


address_option = click.option(
    "--address",
    callback=_connect,
    metavar="ADDRESS",
    help="The head's HOST:PORT, or from outside the cluster shoal://HOST:10001 or "
    "http://HOST:8265. [default: SHOAL_ADDRESS, RAY_ADDRESS, or the cluster on this machine]",
)
timeout_option = click.option(
    "--timeout",
    type=float,
    default=30,
    show_default=True,
    help="Seconds for the query. A process that is silent for a tenth of them is left out.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
