"""Options that several commands take."""

import click

address_option = click.option(
    "--address",
    metavar="HOST:PORT",
    help="The cluster's head. [default: SHOAL_ADDRESS, or the cluster on this machine]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
