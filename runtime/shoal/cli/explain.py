"""`shoal explain`"""

from __future__ import annotations

import click

from shoal.cli.arguments import address_option, json_option
from shoal.cli.tables import echo_json, indented, warn_of_missing
from shoal.util.plain_text import printable
from shoal.util.state.client import StateClient


@click.command("explain")
@click.argument("some_id", metavar="[ID]", required=False)
@address_option
@json_option
def command(some_id: str | None, address: str | None, as_json: bool) -> None:
    """Say why work is not running yet.

    ID is that of an object, a task, an actor or a placement group, as `shoal list` shows it.
    With none, all that waits is explained.
    """
    client = StateClient.find(address)
    if some_id is not None:
        text = client.explain(some_id)
        if as_json:
            echo_json({"id": some_id, "reason": text})
        else:
            click.echo(indented(text, ""))
        return
    result = client.pending()
    if as_json:
        echo_json([work.asdict() for work in result.value])
    elif not result.value:
        click.echo("Nothing is waiting.")
    else:
        for work in result.value:
            kind = work.kind + "s" * (work.count != 1)
            click.echo(f"{work.count} {kind} {printable(work.name or work.id)}")
            click.echo(indented(work.reason))
    warn_of_missing(result.missing)
