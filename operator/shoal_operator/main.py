"""The `shoal-operator` command."""

from __future__ import annotations

import asyncio
import logging

import click

from shoal_operator.render.site import Site


@click.command(context_settings={"show_default": True})
@click.option(
    "--namespace",
    "namespaces",
    multiple=True,
    help="A namespace to serve. Repeat it for several, or leave it out for all.",
)
@click.option(
    "--operator-namespace",
    default=Site.operator_namespace,
    help="Where the operator runs, so that NetworkPolicies can admit it.",
)
@click.option(
    "--pod-user",
    type=click.IntRange(min=0),
    default=Site.pod_user,
    help="The user id of pods whose template names none. 0 leaves it to the platform.",
)
@click.option(
    "--secret-delay",
    type=click.IntRange(min=1),
    default=Site.secret_delay_s,
    help="Seconds within which pods see a changed Secret. A rotation's steps are so long.",
)
@click.option("--host", help="The address for probes and metrics.  [default: all]")
@click.option("--port", type=click.IntRange(0, 65535), default=8080, help="Their port.")
@click.option("--log-level", type=click.Choice(["debug", "info", "warning"]), default="info")
def main(
    namespaces: tuple[str, ...],
    operator_namespace: str,
    pod_user: int,
    secret_delay: int,
    host: str | None,
    port: int,
    log_level: str,
) -> None:
    """Keep ShoalClusters and ShoalJobs running. Run one copy for any one namespace."""
    try:
        from kubernetes.aio.config import ConfigException

        from shoal_operator.server import CannotStart, serve
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"{error}. The operator needs Python 3.11 and `pip install 'shoal[operator]'`."
        ) from None
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    # Only ours: at debug level the client libraries log request bodies, Secrets among them.
    logging.getLogger("shoal_operator").setLevel(log_level.upper())
    site = Site(operator_namespace, pod_user, secret_delay)
    try:
        asyncio.run(serve(list(namespaces), site, host, port))
    except (CannotStart, ConfigException) as error:
        raise click.ClickException(str(error)) from None
