"""`shoal memory`"""

from __future__ import annotations

import click
import msgspec

from shoal.cli.arguments import address_option, json_option, timeout_option
from shoal.cli.store_use import echo_store_use
from shoal.cli.tables import echo_json, warn_of_missing
from shoal.model.short_ids import shorten
from shoal.util.debugging.store_use import store_use
from shoal.util.memory import GROUPS, ORDERS, UNITS, memory_report, memory_summary
from shoal.util.state.client import StateClient


@click.command("memory")
@click.option(
    "--group-by",
    type=click.Choice(list(GROUPS), case_sensitive=False),
    default="NODE_ADDRESS",
    show_default=True,
    help="By the holder's node, or by what made the object.",
)
@click.option(
    "--sort-by",
    type=click.Choice(list(ORDERS), case_sensitive=False),
    default="OBJECT_SIZE",
    show_default=True,
    help="The order within a group.",
)
@click.option(
    "--units",
    type=click.Choice(list(UNITS), case_sensitive=False),
    default="B",
    show_default=True,
    help="For sizes.",
)
@click.option(
    "-n",
    "--num-entries",
    type=click.IntRange(0),
    default=100,
    show_default=True,
    help="Show this many of the largest references. Totals count them all.",
)
@click.option(
    "--by-line",
    is_flag=True,
    help="What fills the stores, by the line that made it and the variable that keeps it.",
)
@click.option("--stats-only", is_flag=True, help="Only how full the stores are.")
@timeout_option
@address_option
@json_option
def command(
    group_by: str,
    sort_by: str,
    units: str,
    num_entries: int,
    by_line: bool,
    stats_only: bool,
    timeout: float,
    address: str | None,
    as_json: bool,
) -> None:
    """Show who holds which objects and why, and how full the stores are."""
    if by_line and stats_only:
        raise click.UsageError("Give --by-line or --stats-only, not both.")
    if by_line:
        source = StateClient.find(address, timeout).source()
        use = store_use(source, num_entries)
        if as_json:
            echo_json({**msgspec.to_builtins(use), "missing": source.missing()})
        else:
            echo_store_use(use)
        warn_of_missing(source.missing())
    elif as_json:
        echo_json(memory_report(address, stats_only, num_entries, timeout))
    else:
        text = memory_summary(
            address, group_by, sort_by, units, False, stats_only, num_entries, timeout
        )
        click.echo(shorten(text), nl=False)
        if not stats_only:
            click.echo("`shoal memory --by-line` names the variables that keep them.", err=True)
