"""`shoal start`"""

from __future__ import annotations

import os
from typing import Any

import click
import msgspec

from shoal.cli.arguments import json_object
from shoal.launch import registry
from shoal.launch.discovery import borrow
from shoal.launch.options import NodeOptions, Started
from shoal.launch.spawn import NodeProcess
from shoal.model.json_text import without_repeats
from shoal.model.os_text import unescape
from shoal.model.settings import DEFAULT_CLIENT_PORT, DEFAULT_DASHBOARD_PORT, DEFAULT_HEAD_PORT
from shoal.wire import sockets
from shoal.wire.credentials import ENCRYPTION_VARIABLE, has_token
from shoal.wire.tokens import TOKEN_VARIABLE

_PORT = click.IntRange(0, 65535)
_HEAD_ONLY = (
    "port",
    "client_port",
    "dashboard_port",
    "dashboard_host",
    "journal_dir",
    "system_config",
)
# In the foreground, as in a pod, a worker may well be started before its head.
_JOIN_TIMEOUT_S = 600.0


def _labels(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
    if text is None or "{" in text or "=" not in text:
        return json_object(ctx, param, text)
    pairs = [pair.strip().partition("=") for pair in text.split(",") if pair.strip()]
    if bare := [key for key, equals, _ in pairs if not equals]:
        raise click.BadParameter(f"{bare[0]!r} is not KEY=VALUE")
    try:
        return without_repeats((key, value) for key, _, value in pairs)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("start")
@click.option("--head", is_flag=True, help="Start a new cluster, with this node as its head.")
@click.option("--address", metavar="HOST:PORT", help="Join the cluster with this head.")
@click.option("--block", is_flag=True, help="Stay in the foreground. SIGTERM drains the node.")
@click.option("--node-ip-address", help="Where to listen. [default: this machine's address]")
@click.option("--node-name", help="A name to show for this node.")
@click.option("--num-cpus", type=float, help="[default: the cgroup's limit, or the CPUs allowed]")
@click.option("--num-gpus", type=int, help="[default: those found]")
@click.option("--memory", type=float, help="Bytes that tasks may book.")
@click.option("--object-store-memory", type=float, help="Bytes. [default: 30% of the memory]")
@click.option("--resources", callback=json_object, metavar="JSON", help="Custom resources.")
@click.option("--labels", callback=_labels, metavar="JSON|K=V,...", help="The node's labels.")
@click.option("--temp-dir", help="Where logs and spilled objects go. [default: $TMPDIR or /tmp]")
@click.option("--object-spilling-directory", help="Where spilled objects go instead.")
@click.option("--metrics-export-port", type=_PORT, help="For /metrics, /healthz and /readyz.")
@click.option(
    "--drain-timeout", "drain_timeout_s", type=click.FloatRange(0), metavar="SECONDS",
    help="How long a drain after SIGTERM may take. [default: 60]",
)  # fmt: skip
@click.option("--port", type=_PORT, help=f"The head's port. [default: {DEFAULT_HEAD_PORT}]")
@click.option(
    "--client-port", "--ray-client-server-port", "client_port", type=_PORT,
    help=f"For shoal:// clients and jobs. [default: {DEFAULT_CLIENT_PORT}]",
)  # fmt: skip
@click.option("--dashboard-port", type=_PORT, help=f"[default: {DEFAULT_DASHBOARD_PORT}]")
@click.option("--dashboard-host", help="[default: the node's address]")
@click.option("--include-dashboard", type=bool, default=True, help="[default: true]")
@click.option("--journal-dir", help="Where the head keeps its state. It is never removed.")
@click.option("--system-config", callback=json_object, metavar="JSON", help="Cluster settings.")
@click.option("--disable-usage-stats", is_flag=True, hidden=True, expose_value=False)
def command(head: bool, block: bool, include_dashboard: bool, **flags: Any) -> None:
    """Start a node on this machine.

    Every node of a cluster needs the same token, in SHOAL_TOKEN or in the file that
    SHOAL_TOKEN_FILE names. A head makes one up if neither is set, and nodes and programs on its
    machine find that one by themselves. Traffic between machines is encrypted by keys made from it.
    """
    options = {name: value for name, value in flags.items() if value is not None}
    if head == ("address" in options):
        raise click.UsageError("Give either --head or --address.")
    if head:
        defaults = {"port": DEFAULT_HEAD_PORT, "client_port": DEFAULT_CLIENT_PORT}
        options = {**defaults, "dashboard_port": DEFAULT_DASHBOARD_PORT, **options}
        options["token"] = os.environ.get(TOKEN_VARIABLE, "")
        options.setdefault("node_ip_address", sockets.outward_ip())
        if not include_dashboard:
            del options["dashboard_port"]
    else:
        _prepare_to_join(options, block)
    options["started_by"] = "cli"
    if block:
        from shoal.processes.node import run_node

        run_node(msgspec.convert(options, NodeOptions), _announce)
    process = NodeProcess({**options, "log_to_file": True}, tied=False)
    _announce(process.wait_until_started())


def _prepare_to_join(options: dict[str, Any], block: bool) -> None:
    for name in _HEAD_ONLY:
        if name in options:
            raise click.UsageError(f"--{name.replace('_', '-')} can be given only with --head.")
    head = sockets.parse_address(options["address"], DEFAULT_HEAD_PORT)
    if (local := registry.head_at(head)) is not None:
        options["address"] = local.address
        head = sockets.parse_address(local.address, DEFAULT_HEAD_PORT)
    options["token"] = os.environ.get(TOKEN_VARIABLE, "")
    if local is not None and (theirs := borrow(local)) is not None:
        options["token"] = theirs.token
        os.environ.update({**theirs.variables, **os.environ})
    options["join_timeout_s"] = _JOIN_TIMEOUT_S if block else 0.0
    if "node_ip_address" not in options:
        try:
            options["node_ip_address"] = sockets.outward_ip(sockets.resolve(head[0]))
        except OSError:  # its name may not be there yet
            options["node_ip_address"] = sockets.outward_ip()


def _announce(node: Started) -> None:
    for text in node.warnings:
        click.echo(f"Warning: {text}", err=True)
    click.echo(f"Node {node.node_id} has joined the cluster at {node.address} (pid {node.pid}).")
    click.echo(f"  Logs:         {click.format_filename(unescape(node.session_dir))}/logs")
    if node.is_head:
        click.echo(f"  Add a node:   shoal start --address {node.address}")
        if node.client_address:
            click.echo(f'  Client:       shoal.init("shoal://{node.client_address}")')
        if node.dashboard_url:
            near = sockets.is_loopback(sockets.parse_address(node.dashboard_url, 0)[0])
            plain = near or ENCRYPTION_VARIABLE in node.security
            far = "" if plain else " (https:// from other machines)"
            click.echo(f"  Dashboard:    http://{node.dashboard_url}{far}")
        if not has_token(os.environ):
            click.echo(f"  Other machines need {TOKEN_VARIABLE}: `shoal token` prints it.")
