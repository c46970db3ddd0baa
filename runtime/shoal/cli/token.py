"""`shoal token`"""

from __future__ import annotations

import os

import click

from shoal.launch.discovery import find_cluster
from shoal.wire.credentials import Credentials, has_token
from shoal.wire.tokens import STRONG_TOKEN, is_strong


@click.command("token")
@click.option("--address", metavar="HOST:PORT", help="The cluster's head, if several run here.")
@click.option(
    "--authority",
    is_flag=True,
    help="Print instead the certificate of the token's authority, which is no secret, for curl "
    "or a browser to trust. With a token in the environment, this needs no cluster.",
)
def command(address: str | None, authority: bool) -> None:
    """Print the token of a cluster that runs on this machine."""
    if authority and not address and has_token(os.environ):
        credentials = Credentials.from_environment()
    else:
        credentials = find_cluster(address)[1]
    if not authority:
        click.echo(credentials.token)
    elif is_strong(token := credentials.token):
        click.echo(credentials.certificates.of_token(token).ca_pem, nl=False)
    else:
        raise click.ClickException(f"Only a token of {STRONG_TOKEN}, has an authority.")
