"""`shoal end`"""

from __future__ import annotations

import os
import time
from collections.abc import Callable

import click

from shoal.cli.arguments import address_option, json_option
from shoal.cli.session import other_sessions
from shoal.cli.tables import echo_json
from shoal.model import short_ids
from shoal.model.events import actor_title
from shoal.model.ids import job_name
from shoal.model.specs import UNLIMITED
from shoal.util.plain_text import printable
from shoal.util.state.client import StateClient
from shoal.util.state.names import Named, UnknownName
from shoal.util.state.source import Ask
from shoal.wire.job_records import SUPERVISORS_NAMESPACE
from shoal.wire.messages.head import DEAD, ActorRow, KillActor, ListActors, RemoveGroup
from shoal.wire.messages.leases import Cause
from shoal.wire.messages.sessions import EndSession, ListSessions, SessionRow

_KINDS = {
    "actor": "actors",
    "group": "placement_groups",
    "placement-group": "placement_groups",
    "session": "sessions",
}
_POLL_S = 0.05
_PATIENCE_S = 60.0
_REASON = "`shoal end` has ended it"
_FOR_JOBS = "`shoal job stop` ends a submitted job."


@click.command("end")
@click.argument("words", metavar="[KIND] WHICH", nargs=-1, required=True)
@click.option("--restart", is_flag=True, help="An actor starts again, and uses up a restart.")
@click.option("--force", is_flag=True, help="A session ends even if its client is connected.")
@address_option
@json_option
def command(
    words: tuple[str, ...], restart: bool, force: bool, address: str | None, as_json: bool
) -> None:
    """End an actor, a placement group or a client's session, and free what it holds.

    KIND is actor, group or session, and is needed only if several have the name. WHICH is an id
    or a name. A group takes the actors and tasks in it along, and a session all that its client
    made, except what is detached. To end a submitted job, see `shoal job stop`.

    \b
      shoal end trainer
      shoal end group 3fa2b1c0-4
      shoal end session 1a2b3c4d --force
    """
    *kind, text = words
    if kind[1:] or (kind and kind[0] not in _KINDS):
        raise click.UsageError(f"Name one thing, after actor, group or session. {_FOR_JOBS}")
    client = StateClient.find(address)
    resources = [_KINDS[kind[0]]] if kind else list(dict.fromkeys(_KINDS.values()))
    named, ask = _find(client, text, resources), client.source().ask
    if restart and named.resource != "actors":
        raise click.UsageError("Only an actor can --restart.")
    if named.resource == "actors":
        what = _end_actor(ask, bytes.fromhex(named.id), restart)
    elif named.resource == "placement_groups":
        what = _end_group(ask, named)
    else:
        what = _end_session(ask, named.id, force)
    if as_json:
        state = "restarting" if restart else "ended"
        echo_json({"resource": named.resource, "id": named.id, "state": state})
    else:
        click.echo(printable(what))


def _find(client: StateClient, text: str, resources: list[str]) -> Named:
    try:
        return client.resolve(text, *resources)
    except UnknownName as error:
        try:
            client.resolve(text, "jobs")
        except UnknownName:
            raise error from None
    raise click.ClickException(
        f"{text!r} is a job. {_FOR_JOBS} Any other ends with its program, or with its session."
    )


def _end_actor(ask: Ask, actor_id: bytes, restart: bool) -> str:
    (row,) = ask(ListActors(id=actor_id), list[ActorRow])
    spec = row.spec
    name = f"Actor {actor_title(spec)} ({short_ids.of_object(actor_id)})"
    if spec.namespace == SUPERVISORS_NAMESPACE:
        raise click.ClickException(f"{printable(name)} runs a job's command. {_FOR_JOBS}")
    if restart:
        if row.state == DEAD or row.node_id is None:
            raise click.ClickException(f"{printable(name)} is not running, so it cannot restart.")
        if spec.max_restarts != UNLIMITED and row.restarts >= spec.max_restarts:
            raise click.ClickException(f"{printable(name)} has none of its max_restarts left.")
    ask(KillActor(actor_id, Cause.KILLED, f"{_REASON}.", restart, os.urandom(8)), None)
    if restart:
        return f"{name} is restarting."
    return f"{name} had ended already." if row.state == DEAD else f"{name} has ended."


def _end_group(ask: Ask, named: Named) -> str:
    ask(RemoveGroup(group_id := bytes.fromhex(named.id)), None)
    name = f"Placement group {short_ids.of_object(group_id)}"
    return f"{name} has ended." if named.alive else f"{name} had ended already."


def _end_session(ask: Ask, session_id: str, force: bool) -> str:
    name = f"Session {session_id}"
    row = next((each for each in other_sessions(ask) if job_name(each.job_id) == session_id), None)
    if row is None:
        return f"{name} had ended already."
    if row.connected and not force:
        raise click.ClickException(f"{name} has a client that is connected. --force ends it.")
    order = EndSession(row.job_id, _REASON, "now" if force else "if_away")
    _see_to_its_end(ask, row, lambda: ask(order, None), force)
    return f"{name} has ended."


def _see_to_its_end(ask: Ask, row: SessionRow, order: Callable[[], object], force: bool) -> None:
    name, connections = f"Session {job_name(row.job_id)}", row.connections
    give_up_at = time.monotonic() + _PATIENCE_S
    order()
    while (rows := ask(ListSessions([row.id]), list[SessionRow])) and not rows[0].ended:
        if rows[0].connections != connections and not force:
            raise click.ClickException(f"{name} goes on, since its client has come back.")
        if rows[0].process_id != row.process_id:  # it was moving, and has missed the order
            row = rows[0]
            order()
        if time.monotonic() > give_up_at:
            raise click.ClickException(f"{name} has not ended in {_PATIENCE_S:.0f} s.")
        time.sleep(_POLL_S)
