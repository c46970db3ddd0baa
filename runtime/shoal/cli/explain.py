"""`shoal explain`"""

from __future__ import annotations

import click

from shoal.cli.arguments import address_option, json_option
from shoal.cli.causes import echo_causes
from shoal.cli.tables import echo_json, indented, warn_of_missing
from shoal.model.short_ids import shorten
from shoal.util.debugging.causes import Cause, find_causes
from shoal.util.plain_text import printable
from shoal.util.state.client import StateClient
from shoal.util.state.names import Named
from shoal.util.state.source import Source
from shoal.util.state.waiting import PendingWork, list_pending
from shoal.wire.job_records import PENDING, RUNNING, SUPERVISORS_NAMESPACE
from shoal.wire.messages.head import ActorRow, ListActors

_SUPERVISOR = "JobSupervisor"
_MOST_JOBS = 1000


@click.command("explain")
@click.argument("some_id", metavar="[ID]", required=False)
@address_option
@json_option
def command(some_id: str | None, address: str | None, as_json: bool) -> None:
    """Say why work waits, and find the deadlock or the slow task at the root of it.

    ID is the id or the name of an object, a task, an actor, a placement group or a job. With none,
    all that waits is explained.
    """
    client = StateClient.find(address)
    source = client.source()
    if some_id is not None:
        named = client.resolve(some_id, "actors", "placement_groups", "tasks", "objects", "jobs")
        if named.resource == "jobs":
            text, causes = _of_job(client, source, named)
        else:
            text, causes = client.explain(named.id), find_causes(source, bytes.fromhex(named.id))
        if as_json:
            echo_json({"id": named.id, "reason": text, "causes": [c.asdict() for c in causes]})
        else:
            click.echo(indented(shorten(text), ""))
            echo_causes(causes)
        warn_of_missing(source.missing())
        return
    causes, pending = find_causes(source), _with_jobs(client, list_pending(source))
    if as_json:
        echo_json([work.asdict() for work in [*causes, *pending]])
    elif not (causes or pending):
        click.echo("Nothing is waiting.")
    else:
        echo_causes(causes)
        for work in pending:
            click.echo(printable(_title(work)))
            click.echo(indented(shorten(work.reason)))
    warn_of_missing(source.missing())


def _of_job(client: StateClient, source: Source, named: Named) -> tuple[str, list[Cause]]:
    job = client.get("jobs", named.id).value[0]
    text = f"Job {named.id}: {job.status}. {job.message or ''}".rstrip()
    if job.status != RUNNING:
        return text, []
    # What holds a job up may be another's work.
    causes, pending = find_causes(source), _with_jobs(client, list_pending(source))
    lines = [f"{_title(work)}: {work.reason}" for work in pending]
    heading = ["In the whole cluster:"] * bool(lines or causes)
    return "\n".join([text, *heading, *lines]), causes


def _title(work: PendingWork) -> str:
    return (
        f"{work.count} {work.kind}{'s' * (work.count != 1)} {work.name or shorten(work.id or '')}"
    )


def _with_jobs(client: StateClient, pending: list[PendingWork]) -> list[PendingWork]:
    """A submitted job that waits stands in the place of its supervisor."""

    def is_supervisor(work: PendingWork) -> bool:
        if work.kind != "actor" or work.id is None:
            return False
        rows = client.source().ask(ListActors(id=bytes.fromhex(work.id)), list[ActorRow])
        return any(row.spec.namespace == SUPERVISORS_NAMESPACE for row in rows)

    if not (
        supervisors := [
            work for work in pending if work.name == _SUPERVISOR and is_supervisor(work)
        ]
    ):
        return pending
    jobs = client.list("jobs", [("status", "=", PENDING)], _MOST_JOBS, detail=True).value
    waiting = [PendingWork("job", j.submission_id, 1, j.message, [], j.submission_id) for j in jobs]
    return [*waiting, *(work for work in pending if work not in supervisors)]
