"""`shoal session`"""

from __future__ import annotations

from typing import Any

import click

from shoal.cli.arguments import address_option, json_option
from shoal.cli.tables import echo_json, echo_table
from shoal.model.ids import job_name
from shoal.util.state.client import StateClient
from shoal.util.state.source import Ask
from shoal.wire.messages.head import ClusterState, GetCluster, JobRow, ListJobs
from shoal.wire.messages.sessions import ListSessions, SessionRow
from shoal.worker.session import session


@click.group("session")
def command() -> None:
    """The sessions of clients, which hold their objects and actors. `shoal end` ends one."""


@command.command("list")
@address_option
@json_option
def list_sessions(address: str | None, as_json: bool) -> None:
    """List the sessions, and whether their clients are connected."""
    ask = StateClient.find(address).source().ask
    rows = other_sessions(ask)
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


def other_sessions(ask: Ask) -> list[SessionRow]:
    """Through a gateway, this command has a session too."""
    own = session.backend and session.backend.job.id
    return [row for row in ask(ListSessions(), list[SessionRow]) if row.job_id != own]
