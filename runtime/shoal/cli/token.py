"""`shoal token`"""

from __future__ import annotations

import click

from shoal.cli.arguments import address_option
from shoal.launch.discovery import find_cluster


@click.command("token")
@address_option
def command(address: str | None) -> None:
    """Print the token of a cluster that runs on this machine."""
    click.echo(find_cluster(address)[1].token)
