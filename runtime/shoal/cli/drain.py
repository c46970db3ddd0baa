"""`shoal drain`"""

from __future__ import annotations

import time

import click

from shoal.cli.arguments import address_option, json_option
from shoal.cli.tables import echo_json
from shoal.lifecycle import is_initialized
from shoal.util.plain_text import printable
from shoal.util.state.client import StateClient
from shoal.util.state.source import Ask
from shoal.wire.messages.head import ClusterState, DrainNode, GetCluster, NodeRow

_POLL_S = 0.1


@click.command("drain")
@click.argument("node")
@address_option
@click.option(
    "--deadline", "deadline_s", type=click.FloatRange(0), default=300.0, show_default=True,
    metavar="SECONDS", help="What still runs after this long is ended.",
)  # fmt: skip
@click.option("--wait/--no-wait", default=True, help="Wait until the node has left.")
@json_option
def command(node: str, address: str | None, deadline_s: float, wait: bool, as_json: bool) -> None:
    """Remove a node without losing work. NODE is its name, its IP address or the start of its id.

    It takes no new work, finishes its tasks, and hands its objects and its restartable actors to
    other nodes. Then its process exits.
    """
    client = StateClient.find(address)
    ask, node_id = client.source().ask, client.resolve(node, "nodes", living=True).id
    row = next(each for each in _rows(ask) if each.info.id.hex() == node_id)
    ask(DrainNode(row.info.id, deadline_s, "`shoal drain` asked for it"), None)
    if not as_json:
        click.echo(f"Node {node_id} is draining.")
    # A client is a driver on the head's node, which would wait for it in turn.
    holds_it_up = row.info.is_head and is_initialized()
    reason = _wait_until_gone(ask, row) if wait and not holds_it_up else ""
    if as_json:
        state = "dead" if reason else "draining"
        echo_json({"node_id": node_id, "state": state, "death_reason": reason})
    elif reason:
        click.echo(f"It has left: {printable(reason)}.")


def _rows(ask: Ask) -> list[NodeRow]:
    cluster: ClusterState = ask(GetCluster(), ClusterState)
    return cluster.nodes


def _wait_until_gone(ask: Ask, row: NodeRow) -> str:
    """Returns why it left."""
    while row.alive:
        time.sleep(_POLL_S)
        try:
            row = next(each for each in _rows(ask) if each.info.id == row.info.id)
        except ConnectionError:
            if not row.info.is_head:
                raise
            return "the head went with it"
    return row.death_reason
