"""`shoal session`"""

from __future__ import annotations

import time
from typing import Any

import click

from shoal.cli.arguments import address_option, json_option
from shoal.cli.tables import echo_json, echo_table
from shoal.model.ids import job_name
from shoal.util.state.client import StateClient
from shoal.util.state.source import Ask
from shoal.wire.messages.head import ClusterState, GetCluster, JobRow, ListJobs
from shoal.wire.messages.sessions import EndSession, ListSessions, SessionRow
from shoal.worker.session import session

_POLL_S = 0.05
_PATIENCE_S = 60.0
_REASON = "`shoal session end` has ended it"


@click.group("session")
def command() -> None:
    """The sessions of clients, which hold their objects and actors."""


@command.command("list")
@address_option
@json_option
def list_sessions(address: str | None, as_json: bool) -> None:
    """List the sessions, and whether their clients are connected."""
    ask = StateClient.find(address).source().ask
    rows = _others(ask)
    jobs = {row.spec.id: row.spec.entrypoint for row in ask(ListJobs(), list[JobRow])}
    nodes = {row.info.id: row.info.name for row in ask(GetCluster(), ClusterState).nodes}
    found: list[dict[str, Any]] = [
        {
            "id": job_name(row.job_id),
            "name": row.name,
            "connected": row.connected,
            "away_seconds": round(row.away_s),
            "node_id": row.node_id.hex(),
            "node_name": nodes.get(row.node_id, ""),
            "entrypoint": jobs.get(row.job_id, ""),
        }
        for row in rows
    ]
    if as_json:
        echo_json(found)
        return
    cells = [
        [
            each["id"],
            each["name"],
            "connected" if each["connected"] else f"away for {each['away_seconds']} s",
            each["node_name"] or each["node_id"],
            each["entrypoint"],
        ]
        for each in found
    ]
    echo_table(["id", "name", "client", "node", "entrypoint"], cells)


@command.command("end")
@address_option
@click.option("--force", is_flag=True, help="Even if its client is connected.")
@click.argument("which", metavar="SESSION")
def end(address: str | None, force: bool, which: str) -> None:
    """End a session whose client is away, and free what it holds. SESSION is its id or its name."""
    ask = StateClient.find(address).source().ask
    found = [row for row in _others(ask) if which and which in (job_name(row.job_id), row.name)]
    if len(found) != 1:
        problem = f"matches {len(found)} sessions" if found else "is not a session"
        raise click.ClickException(f"{which!r} {problem}. `shoal session list` lists them.")
    row, give_up_at = found[0], time.monotonic() + _PATIENCE_S
    name, connections = f"Session {job_name(row.job_id)}", row.connections
    if row.connected and not force:
        raise click.ClickException(f"{name} has a client that is connected. --force ends it.")
    order = EndSession(row.job_id, _REASON, "now" if force else "if_away")
    ask(order, None)
    while (rows := ask(ListSessions([row.id]), list[SessionRow])) and not rows[0].ended:
        if rows[0].connections != connections and not force:
            raise click.ClickException(f"{name} goes on, since its client has come back.")
        if rows[0].process_id != row.process_id:  # it was moving, and has missed the order
            row = rows[0]
            ask(order, None)
        if time.monotonic() > give_up_at:
            raise click.ClickException(f"{name} has not ended in {_PATIENCE_S:.0f} s.")
        time.sleep(_POLL_S)
    click.echo(f"{name} has ended.")


def _others(ask: Ask) -> list[SessionRow]:
    """Through a gateway, this command has a session too."""
    own = session.backend and session.backend.job.id
    return [row for row in ask(ListSessions(), list[SessionRow]) if row.job_id != own]
