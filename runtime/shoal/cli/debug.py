"""`shoal debug`"""

from __future__ import annotations

import sys
import time
from contextlib import suppress

import click
import msgspec

from shoal.cli.arguments import address_option, json_option
from shoal.cli.logs import for_terminal
from shoal.cli.naming import with_full_ids
from shoal.cli.tables import echo_json, echo_table, warn_of_missing
from shoal.util.debugging.stops import Held, list_held, take_turn
from shoal.util.plain_text import printable
from shoal.util.state.client import StateClient
from shoal.util.state.filters import parse_filters
from shoal.util.state.names import UnknownName, resolve
from shoal.util.state.rows import TaskState
from shoal.util.state.source import Source
from shoal.util.state.tasks import task_records
from shoal.wire.reports import Filter
from shoal.wire.stacks import Exchange

_RETRY_S = 0.5


@click.command("debug")
@click.argument("some_id", metavar="[ID]", required=False)
@click.option("--list", "only_list", is_flag=True, help="List what is held, and do not attach.")
@address_option
@json_option
def command(some_id: str | None, only_list: bool, address: str | None, as_json: bool) -> None:
    """Attach pdb to a task that has stopped at breakpoint(), or is held after an error.

    ID is the one that the task printed as it stopped, or the id or name of the task, its actor or
    its job. With none, the only one is attached to, and several are listed. Ctrl-D or Ctrl-C leaves
    the task where it is.
    """
    source = StateClient.find(address).source()
    held = list_held(source)
    held = held if some_id is None else _of(source, held, some_id)
    warn_of_missing(source.missing())
    if as_json:
        echo_json(msgspec.to_builtins(held))
    elif not held and some_id is not None:
        raise click.ClickException(f"Nothing that is held has the id {some_id!r}.")
    elif not held:
        click.echo("Nothing is held for a debugger.")
    elif only_list or len(held) > 1:
        rows = [(each.id, each.name, f"{each.file}:{each.line}", each.error) for each in held]
        echo_table(["id", "task", "at", "error"], rows)
    else:
        click.echo(printable(f"Attached to {held[0].name}, pid {held[0].pid}."), err=True)
        try:
            _converse(source, held[0])
        except (EOFError, KeyboardInterrupt):
            click.echo(f"\nIt is still held. Attach again: shoal debug {held[0].id}", err=True)


def _of(source: Source, held: list[Held], text: str) -> list[Held]:
    if found := [each for each in held if text in (each.id, each.task_id)]:
        return found
    try:
        named = resolve(source, text, "actors", "jobs", "tasks")
    except UnknownName:
        return []
    wanted = with_full_ids(source, [(f"{named.resource[:-1]}_id", "=", named.id)])
    theirs = parse_filters(TaskState, wanted)

    def is_theirs(task_id: str) -> bool:
        return bool(
            task_records(source, [Filter("task_id", True, frozenset([task_id])), *theirs], 1)
        )

    return [each for each in held if each.task_id and is_theirs(each.task_id)]


def _converse(source: Source, held: Held) -> None:
    if sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401  # it gives `input` editing and history
    turn, was_silent = Exchange(held.id), False
    while (said := take_turn(source, held, turn)) is not None:
        if source.gaps:  # the same turn again, since it may not have arrived
            if not was_silent:
                click.echo(f"{' '.join(source.missing())} Waiting for it.", err=True)
            was_silent = True
            time.sleep(_RETRY_S)
            continue
        text, turn, was_silent = for_terminal(said.text), Exchange(held.id, said.offset), False
        lines, newline, prompt = text.rpartition("\n") if said.prompt else (text, "", "")
        click.echo(lines + newline, nl=False)
        if said.is_over:
            click.echo("The debugger has let the task go.", err=True)
            return
        if said.prompt:
            line = input(prompt).encode(errors="backslashreplace").decode()
            turn.line, turn.prompt = line, said.prompt
    click.echo("Its worker has ended.", err=True)
