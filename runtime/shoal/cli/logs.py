"""`shoal logs`"""

from __future__ import annotations

import codecs
import json
import re
import sys
from typing import Any

import click

from shoal.cli.arguments import address_option, json_option, timeout_option
from shoal.cli.tables import echo_json
from shoal.util.state.client import StateClient
from shoal.util.state.names import UnknownName, drivers_of, submission_of

_KINDS = ("actor", "task", "worker", "job", "cluster")
# All control characters but tabs, line ends and the escapes that set a colour.
_CONTROL = re.compile(r"\x1b(?!\[[0-9;]*m)|[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f]")


@click.command("logs")
@click.argument("words", metavar="[KIND] [WHICH]", nargs=-1)
@click.option(
    "--node", "--node-id", "--node-ip", "-id", "-ip",
    help="A node's id, name or IP address. [default: the head]",
)  # fmt: skip
@click.option("--id", "some_id", metavar="WHICH", help="Another way to give WHICH.")
@click.option("--actor", metavar="WHICH", help="The same as `actor WHICH`.")
@click.option("--task", metavar="WHICH", help="The same as `task WHICH`.")
@click.option(
    "--attempt", "--attempt-number", type=click.IntRange(0), default=0, help="Of a task, from 0."
)
@click.option("-a", "dash_a", hidden=True)  # in Ray, an actor's id or a task's attempt
@click.option("--pid", "-pid", type=int, help="The log of the worker with this process id.")
@click.option("--err", is_flag=True, help="A worker's standard error, and not its output.")
@click.option(
    "--tail",
    type=click.IntRange(-1),
    default=1000,
    show_default=True,
    help="Lines from the end, or -1 for all.",
)
@click.option("-f", "--follow", is_flag=True, help="Go on printing as the log grows.")
@click.option(
    "--interval", type=click.FloatRange(0.01, 3600), default=0.25, help="Seconds between looks."
)
@timeout_option
@address_option
@json_option
def command(
    words: tuple[str, ...],
    node: str | None,
    some_id: str | None,
    actor: str | None,
    task: str | None,
    attempt: int,
    dash_a: str | None,
    pid: int | None,
    err: bool,
    tail: int,
    follow: bool,
    interval: float,
    timeout: float,
    address: str | None,
    as_json: bool,
) -> None:
    """Print a log from any node, or list a node's logs.

    KIND is actor, task, worker, job, or cluster for a node's files. WHICH is an id, a name, a
    submission id or a file's name, which may be a pattern: if several files match, they are listed.
    A task's log is that of its worker. With --json, a log comes as lines of the form {"text": ...}.

    \b
      shoal logs --node worker-3
      shoal logs actor trainer --err --follow
      shoal logs 3fa2b1c0-17
    """
    kind, rest = (words[0], words[1:]) if words and words[0] in _KINDS else (None, words)
    if kind == "task" and dash_a is not None:
        if not dash_a.isdecimal():
            raise click.UsageError("For a task, -a is the number of an attempt.")
        attempt, dash_a = int(dash_a), None
    given = [*((kind, each) for each in (*rest, some_id, dash_a)), ("actor", actor), ("task", task)]
    named = [each for each in given if each[1] is not None]
    if len(named) + (pid is not None) > 1:
        raise click.ClickException("Name one log: a file, an actor, a task, a job or a pid.")
    if not named and pid is None and kind not in (None, "cluster"):
        raise click.UsageError(f"Say which {kind}.")
    client = StateClient.find(address, timeout)
    node = node if node is None else client.resolve(node, "nodes").id
    kind, text = named[0] if named else (None, None)
    which: dict[str, Any] = {"pid": pid}
    if text is not None and kind not in (None, "cluster"):
        which = _log_of(client, text, f"{kind}s")
    elif pid is None:
        names, which = client.log_files(node, text), {"filename": text}
        if text is None or len(names) > 1:
            if follow:
                raise click.UsageError("--follow needs one log: name a file, actor, task or pid.")
            if as_json:
                echo_json(names)
            else:
                click.echo("\n".join(names) or "This node has no logs yet.")
            return
        if not names and kind is None:
            try:
                which = _log_of(client, text, "actors", "tasks", "jobs", "workers")
            except UnknownName as error:
                raise click.ClickException(f"No log file matches {text!r}. {error}") from None
    suffix = "err" if err else "out"
    chunks = client.read_log(
        tail, follow, interval, node=node, suffix=suffix, attempt=attempt, **which
    )
    if as_json:
        for text in codecs.iterdecode(chunks, "utf-8", "replace"):
            click.echo(json.dumps({"text": text}))
    elif sys.stdout.isatty():
        for text in codecs.iterdecode(chunks, "utf-8", "replace"):
            click.echo(for_terminal(text), nl=False)
    else:
        for chunk in chunks:
            click.echo(chunk, nl=False)


def _log_of(client: StateClient, text: str, *resources: str) -> dict[str, Any]:
    named, source = client.resolve(text, *resources), client.source()
    if named.resource != "jobs":
        return {f"{named.resource[:-1]}_id": named.id}
    if submission_of(source, named.id) is not None:
        return {"submission_id": named.id}
    for row in drivers_of(source, named):
        if row.spec.submission_id:
            return {"submission_id": row.spec.submission_id}
    raise click.ClickException(
        f"Job {named.id} was not submitted, so its driver prints where it was started. "
        f"Its workers' logs are `shoal logs 'worker-{named.id}-*'`, on each --node."
    )


def for_terminal(text: str) -> str:
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
