"""`shoal stop`"""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

import click

from shoal.launch import registry
from shoal.launch.options import Started

_STOP_TIMEOUT_S = 15.0


@click.command("stop")
@click.option(
    "--address", metavar="HOST:PORT", help="Only the nodes of the cluster with this head."
)
@click.option("--force", "-f", is_flag=True, help="Kill them. A head's journal is then kept.")
def command(address: str | None, force: bool) -> None:
    """Stop the nodes that `shoal start` began on this machine, and nothing else.

    Their work ends at once. To let it finish or move first, use `shoal drain`.
    """
    nodes = [node for node in registry.running_nodes() if node.started_by == "cli"]
    if address is not None:
        nodes = registry.nodes_of(nodes, address)
    for is_head in (False, True):
        group = [node for node in nodes if node.is_head == is_head]
        if force or not _end(group, signal.SIGINT):
            _end(group, signal.SIGKILL)
    click.echo(f"Stopped {len(nodes)} node{'s' * (len(nodes) != 1)}.")


def _end(nodes: list[Started], number: signal.Signals) -> bool:
    for node in nodes:
        if registry.is_running(node):
            with suppress(ProcessLookupError):
                os.kill(node.pid, number)
                os.kill(node.pid, signal.SIGCONT)
    deadline = time.monotonic() + _STOP_TIMEOUT_S
    while any(map(registry.is_running, nodes)):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True
