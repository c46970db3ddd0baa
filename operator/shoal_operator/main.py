"""The `shoal-operator` command."""

from __future__ import annotations

import asyncio
import logging
import re
import signal
import sys

import click

from shoal_operator.plan.election import LEASE_S, Election
from shoal_operator.render.site import Site
from shoal_operator.spec.fields import OBJECT_NAME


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
    help="Where the operator runs, for its Lease and for NetworkPolicies to admit it.",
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
@click.option("--lease", help="Act only while holding the Lease of this name, and else stand by.")
@click.option(
    "--lease-seconds",
    type=click.IntRange(3, 3600),
    default=LEASE_S,
    help="How long a standby waits for a silent leader. An API write must take less.",
)
@click.option("--host", help="The address for probes and metrics.  [default: all]")
@click.option("--port", type=click.IntRange(0, 65535), default=8080, help="Their port.")
@click.option("--log-level", type=click.Choice(["debug", "info", "warning"]), default="info")
def main(
    namespaces: tuple[str, ...],
    operator_namespace: str,
    pod_user: int,
    secret_delay: int,
    lease: str | None,
    lease_seconds: int,
    host: str | None,
    port: int,
    log_level: str,
) -> None:
    """Keep Shoal's resources running. Copies that serve one namespace must share a --lease."""
    # The imports take a while, and a pod's first process ignores a signal that it does not handle.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if lease is not None and not re.fullmatch(OBJECT_NAME, lease):
        raise click.BadParameter(f"no Lease can be named {lease!r}.", param_hint="--lease")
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
    election = Election(operator_namespace, lease, lease_seconds) if lease else None
    try:
        asyncio.run(serve(list(namespaces), site, host, port, election))
    except (CannotStart, ConfigException) as error:
        raise click.ClickException(str(error)) from None
