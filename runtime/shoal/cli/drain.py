"""`shoal drain`"""

from __future__ import annotations

import time

import click

from shoal.cli.arguments import address_option
from shoal.launch.discovery import find_cluster
from shoal.wire.head_session import ask_head
from shoal.wire.messages.head import ClusterState, DrainNode, GetCluster, NodeRow


@click.command("drain")
@click.argument("node")
@address_option
@click.option(
    "--deadline", "deadline_s", type=click.FloatRange(0), default=300.0, show_default=True,
    metavar="SECONDS", help="What still runs after this long is ended.",
)  # fmt: skip
@click.option("--wait/--no-wait", default=True, help="Wait until the node has left.")
def command(node: str, address: str | None, deadline_s: float, wait: bool) -> None:
    """Remove a node without losing work. NODE is its name, or the start of its id.

    It takes no new work, finishes its tasks, and hands its objects and its restartable actors to
    other nodes. Then its process exits.
    """
    head, credentials = find_cluster(address)

    def rows() -> list[NodeRow]:
        cluster: ClusterState = ask_head(head, credentials, GetCluster(), ClusterState)
        return cluster.nodes

    found = [
        row.info
        for row in rows()
        if row.alive and node and (row.info.name == node or row.info.id.hex().startswith(node))
    ]
    if len(found) != 1:
        problem = f"matches {len(found)} nodes" if found else "is not a live node"
        raise click.ClickException(f"{node!r} {problem}. `shoal status` lists them.")
    (info,) = found
    ask_head(head, credentials, DrainNode(info.id, deadline_s, "`shoal drain` asked for it"))
    click.echo(f"Node {info.id.hex()} is draining.")
    while wait:
        try:
            row = next(row for row in rows() if row.info.id == info.id)
        except ConnectionError:
            if not info.is_head:
                raise
            return
        if not row.alive:
            click.echo(f"It has left: {row.death_reason}.")
            return
        time.sleep(0.1)
