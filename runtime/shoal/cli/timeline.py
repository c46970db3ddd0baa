"""`shoal timeline`"""

from __future__ import annotations

import json
import time

import click

from shoal.cli.arguments import address_option, json_option, timeout_option
from shoal.cli.naming import with_full_ids
from shoal.cli.tables import warn_of_missing
from shoal.util.plain_text import printable
from shoal.util.state.client import StateClient
from shoal.util.state.filters import UserFilter, parse_filters
from shoal.util.state.rows import TaskState
from shoal.util.tracing import trace_of


@click.command("timeline")
@click.argument("job", required=False)
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, writable=True),
    help="The file to write. [default: timeline-DATE-TIME.json]",
)  # fmt: skip
@timeout_option
@address_option
@json_option
def command(
    job: str | None, output: str | None, timeout: float, address: str | None, as_json: bool
) -> None:
    """Write what ran where and when, as a trace for Perfetto or chrome://tracing.

    JOB is a job's id or a submission id. With none, it has every job. --json prints the trace.
    """
    if as_json and output:
        raise click.UsageError("Give --json or --output, not both.")
    source = StateClient.find(address, timeout).source()
    wanted: list[UserFilter] = [] if job is None else [("job_id", "=", job)]
    events = trace_of(source, parse_filters(TaskState, with_full_ids(source, wanted)))
    if as_json:
        click.echo(json.dumps(events))
    else:
        output = output or time.strftime("timeline-%Y-%m-%d-%H%M%S.json")
        with open(output, "w") as file:
            json.dump(events, file)
        click.echo(f"Wrote {len(events)} spans to {printable(output)}. Open it in Perfetto.")
    warn_of_missing(source.missing())
