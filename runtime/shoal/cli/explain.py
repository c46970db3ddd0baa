"""`shoal explain`"""

from __future__ import annotations

import click

from shoal.cli.arguments import address_option, json_option
from shoal.cli.causes import echo_causes
from shoal.cli.tables import echo_json, indented, warn_of_missing
from shoal.util.debugging.causes import find_causes
from shoal.util.plain_text import printable
from shoal.util.state.client import StateClient
from shoal.util.state.waiting import list_pending


@click.command("explain")
@click.argument("some_id", metavar="[ID]", required=False)
@address_option
@json_option
def command(some_id: str | None, address: str | None, as_json: bool) -> None:
    """Say why work waits, and find the deadlock or the slow task at the root of it.

    ID is that of an object, a task, an actor or a placement group, as `shoal list` shows it.
    With none, all that waits is explained.
    """
    client = StateClient.find(address)
    source = client.source()
    if some_id is not None:
        text = client.explain(some_id)
        causes = find_causes(source, bytes.fromhex(some_id))
        if as_json:
            echo_json({"id": some_id, "reason": text, "causes": [c.asdict() for c in causes]})
        else:
            click.echo(indented(text, ""))
            echo_causes(causes)
        warn_of_missing(source.missing())
        return
    causes, pending = find_causes(source), list_pending(source)
    if as_json:
        echo_json([work.asdict() for work in [*causes, *pending]])
    elif not (causes or pending):
        click.echo("Nothing is waiting.")
    else:
        echo_causes(causes)
        for work in pending:
            kind = work.kind + "s" * (work.count != 1)
            click.echo(f"{work.count} {kind} {printable(work.name or work.id)}")
            click.echo(indented(work.reason))
    warn_of_missing(source.missing())
