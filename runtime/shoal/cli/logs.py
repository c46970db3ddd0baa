"""`shoal logs`"""

from __future__ import annotations

import codecs
import json
import re
import sys

import click

from shoal.cli.arguments import address_option, json_option
from shoal.cli.tables import echo_json
from shoal.util.state.client import StateClient

# All control characters but tabs, line ends and the escapes that set a colour.
_CONTROL = re.compile(r"\x1b(?!\[[0-9;]*m)|[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f]")


@click.command("logs")
@click.argument("filename", metavar="[FILE]", required=False)
@click.option("--node", help="A node's id, name or IP address. [default: the head]")
@click.option("--actor", "actor_id", metavar="ID", help="The log of this actor.")
@click.option("--task", "task_id", metavar="ID", help="The log of the worker that ran this task.")
@click.option("--attempt", type=click.IntRange(0), default=0, help="Of that task, from 0.")
@click.option("--pid", type=int, help="The log of the worker with this process id.")
@click.option("--err", is_flag=True, help="A worker's standard error, and not its output.")
@click.option(
    "--tail",
    type=click.IntRange(-1),
    default=1000,
    show_default=True,
    help="Lines from the end, or -1 for all.",
)
@click.option("-f", "--follow", is_flag=True, help="Go on printing as the log grows.")
@address_option
@json_option
def command(
    filename: str | None,
    node: str | None,
    actor_id: str | None,
    task_id: str | None,
    attempt: int,
    pid: int | None,
    err: bool,
    tail: int,
    follow: bool,
    address: str | None,
    as_json: bool,
) -> None:
    """Print a log from any node, or list a node's logs.

    FILE may be a pattern. If several files match it, they are listed. With --json, a log comes as
    lines of the form {"text": ...}. For a submitted job's output, see `shoal job logs`.

    \b
      shoal logs --node worker-3
      shoal logs --actor ACTOR_ID --err --follow
    """
    client = StateClient.find(address)
    if actor_id is None and task_id is None and pid is None:
        names = client.log_files(node, filename)
        if filename is None or len(names) > 1:
            if follow:
                raise click.UsageError("--follow needs one log: name a file, actor, task or pid.")
            if as_json:
                echo_json(names)
            else:
                click.echo("\n".join(names) or "This node has no logs yet.")
            return
    chunks = client.read_log(
        tail, follow, node=node, filename=filename, actor_id=actor_id, task_id=task_id, pid=pid,
        suffix="err" if err else "out", attempt=attempt,
    )  # fmt: skip
    if as_json:
        for text in codecs.iterdecode(chunks, "utf-8", "replace"):
            click.echo(json.dumps({"text": text}))
    elif sys.stdout.isatty():
        for text in codecs.iterdecode(chunks, "utf-8", "replace"):
            click.echo(for_terminal(text), nl=False)
    else:
        for chunk in chunks:
            click.echo(chunk, nl=False)


def for_terminal(text: str) -> str:
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
