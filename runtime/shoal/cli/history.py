"""`shoal history`"""

from __future__ import annotations

import re
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta
from typing import Any

import click
import msgspec

from shoal.cli.arguments import address_option, json_option
from shoal.cli.tables import echo_json, warn_of_missing
from shoal.launch import registry
from shoal.model.short_ids import of_object, shorten
from shoal.util.history import places
from shoal.util.history.capture import save_history
from shoal.util.history.summary import Failure, Summary, summarize
from shoal.util.plain_text import printable, table
from shoal.util.state.client import StateClient
from shoal.wire.credentials import Credentials

_LISTED = 100
_AT_ONCE = 8


@click.command("history")
@click.argument("path")
@click.option("--save", "job", metavar="JOB", help="Write this job's history to the folder PATH.")
@click.option("--summary", "only_summary", is_flag=True, help="Print, and serve no dashboard.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0,
    help="The dashboard's port on 127.0.0.1. [default: any that is free]",
)  # fmt: skip
@address_option
@json_option
def command(
    path: str, job: str | None, only_summary: bool, port: int, address: str | None, as_json: bool
) -> None:
    """Show what became of a job, with no cluster: a summary, and then the dashboard.

    PATH is a history or a folder of them, here or at a URL such as s3://BUCKET/FOLDER. Several
    histories are listed. Other commands read one with --address history:PATH.

    \b
      shoal history s3://logs/shoal --save nightly-7
      shoal history s3://logs/shoal
    """
    if not path:
        raise click.UsageError("PATH is empty. A ShoalJob's status.history says why it has none.")
    serves = not (only_summary or as_json or job is not None)
    if port and not serves:
        raise click.UsageError("--port is for the dashboard: not with --save, --summary or --json.")
    if job is not None:
        _save(job, path, address, as_json)
    elif address is not None:
        raise click.UsageError("--address is for --save. A history is read with no cluster.")
    elif len(found := places.histories_at(path)) > 1:
        _list(found, as_json)
    else:
        with closing(places.open_history(found[0])) as archive:
            summary = summarize(archive)
            if as_json:
                echo_json(msgspec.to_builtins(summary))
            else:
                click.echo("\n\n".join(filter(None, _paragraphs(summary))))
                warn_of_missing(summary.missing)
            if serves:
                from shoal.gateway.dashboard.of_history import serve

                serve(archive, port, _announce)


def _announce(url: str, token: str) -> None:
    click.echo(f"\nDashboard: {url}\nToken:     {token}\nCtrl-C ends it.")


def _save(job: str, place: str, address: str | None, as_json: bool) -> None:
    source = StateClient.find(address, 60).source()
    tokens = Credentials.from_environment().tokens.accepted()
    tokens = [*tokens, *(node.token for node in registry.all_nodes())]
    path, manifest = save_history(source, job, place, tokens)
    if as_json:
        echo_json({"path": path, "status": manifest.status, "missing": manifest.missing})
    else:
        click.echo(printable(path))
        warn_of_missing(manifest.missing)


def _list(paths: list[str], as_json: bool) -> None:
    """The latest first, by the time in their names."""
    paths.sort(key=lambda path: re.findall(r"-\d{8}-\d{6}-", path)[-1:], reverse=True)
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        rows = list(threads.map(_row, paths if as_json else paths[:_LISTED]))
    if as_json:
        echo_json(rows)
        return
    lines = [
        [_time(row["started_at"]), row["status"], row["path"]] for row in rows
    ]  # no cell is cut, since the path is what the next command takes
    click.echo("\n".join(table([["STARTED", "STATUS", "PATH"], *lines])))
    if len(paths) > len(rows):
        click.echo(f"{len(paths) - len(rows)} older ones are left out. --json lists all.")


def _row(path: str) -> dict[str, Any]:
    try:
        with places.peek(path) as archive:
            found = archive.manifest
    except (OSError, ValueError) as error:
        return {"path": path, "status": "UNREADABLE", "started_at": None, "error": str(error)}
    return {"path": path, "status": found.status, "started_at": found.started_at, "job": found.job}


def _paragraphs(summary: Summary) -> list[str]:
    took = timedelta(seconds=round((summary.ended_at or summary.saved_at) - summary.started_at))
    counts = ", ".join(f"{count} {state}" for state, count in summary.tasks.items())
    facts = [
        ["Job", summary.job],
        ["Status", summary.status + " when this was saved" * (summary.ended_at is None)],
        ["Entrypoint", summary.entrypoint[:200] + "..." * (len(summary.entrypoint) > 200)],
        ["Started", f"{_time(summary.started_at)}, and ran for {took}"],
        ["Attempts", counts or "none"],
    ]
    others = [
        f"{each.count} x {_title(each)}: {printable(each.headline)}" for each in summary.failures
    ]
    events = [f"{_time(each['time'])}  {printable(each['message'])}" for each in summary.events]
    return [
        "\n".join(table(facts)),
        _text(summary.message),
        _section("Its output ended with:", summary.output),
        _section("Warnings and errors in the cluster:", "\n".join(events)),
        _section("Other failures:" if summary.cause else "Failures:", "\n".join(others)),
        *(_cause(summary.cause) if summary.cause else ()),
    ]


def _cause(failure: Failure) -> list[str]:
    where = f" on node {failure.node}" * bool(failure.node)
    where += f", pid {failure.pid}" * bool(failure.pid)
    alike = f" So did {failure.count - 1} more like it." * (failure.count > 1)
    title = f"Cause: {_title(failure)} failed{printable(where)} at {_time(failure.time)}.{alike}"
    return [
        _section(title, failure.error),
        _text(f"That node is gone: {failure.node_end}.") if failure.node_end else "",
        _section("Its worker's output ended with:", failure.stdout),
        _section("Its worker's standard error ended with:", failure.stderr),
    ]


def _title(failure: Failure) -> str:
    short = of_object(bytes.fromhex(failure.id))
    return f"{failure.resource[:-1]} {printable(failure.name)} ({short})"


def _section(title: str, body: str) -> str:
    return f"{title}\n{textwrap.indent(_text(body), '  ')}" if body else ""


def _text(text: str) -> str:
    plain = re.sub(r"\x1b\[[0-9;]*m", "", text).expandtabs().rstrip()
    return printable(shorten(plain), keep_lines=True)


def _time(seconds: Any) -> str:
    return "" if seconds is None else str(datetime.fromtimestamp(int(seconds)))
