"""`shoal memory`"""

from __future__ import annotations

import click

from shoal.cli.arguments import address_option, json_option, timeout_option
from shoal.cli.tables import echo_json
from shoal.model.short_ids import shorten
from shoal.util.memory import GROUPS, ORDERS, UNITS, memory_report, memory_summary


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
@click.option("--stats-only", is_flag=True, help="Only how full the stores are.")
@timeout_option
@address_option
@json_option
def command(
    group_by: str,
    sort_by: str,
    units: str,
    num_entries: int,
    stats_only: bool,
    timeout: float,
    address: str | None,
    as_json: bool,
) -> None:
    """Show who holds which objects and why, and how full the stores are."""
    if as_json:
        echo_json(memory_report(address, stats_only, num_entries, timeout))
    else:
        text = memory_summary(
            address, group_by, sort_by, units, False, stats_only, num_entries, timeout
        )
        click.echo(shorten(text), nl=False)
