"""`shoal token`"""

from __future__ import annotations

import click

from shoal.launch.discovery import find_cluster


@click.command("token")
@click.option("--address", metavar="HOST:PORT", help="The cluster's head, if several run here.")
def command(address: str | None) -> None:
    """Print the token of a cluster that runs on this machine."""
    click.echo(find_cluster(address)[1].token)
