"""`shoal time`"""

from __future__ import annotations

from math import ceil

import click
import msgspec

from shoal.cli.arguments import address_option, json_option, timeout_option
from shoal.cli.tables import echo_json, echo_table, warn_of_missing
from shoal.model import short_ids
from shoal.util.debugging.time_use.attempts import DRIVER
from shoal.util.debugging.time_use.reading import read_job_time
from shoal.util.debugging.time_use.report import TimeReport
from shoal.util.plain_text import printable, table
from shoal.util.state.client import StateClient

_WORDS = {
    "arguments": "waiting for arguments",
    "resources": "waiting for resources",
    "actor": "waiting for its actor",
    "fetching": "fetching arguments",
    "running": "running",
    "cut_off": "cut off",
    "driver": "in the driver",
}
_COLUMNS = 50
_SHADES = " .:+#"


@click.command("time")
@click.argument("job", required=False)
@click.option(
    "-n", "--rows", type=click.IntRange(1),
    help="The most steps, functions and workers to show. [default: 12, and with --json 200]",
)  # fmt: skip
@click.option("--start", type=float, help="Begin the timeline this many seconds into the job.")
@click.option("--end", type=float, help="End it there.")
@timeout_option
@address_option
@json_option
def command(
    job: str | None,
    rows: int | None,
    start: float | None,
    end: float | None,
    timeout: float,
    address: str | None,
    as_json: bool,
) -> None:
    """Show where a job's time went: its critical path, its waits and its timeline.

    JOB is a job's id or a submission id. With none, it is the newest job that has tasks.
    """
    source, rows = StateClient.find(address, timeout).source(), rows or (200 if as_json else 12)
    report = read_job_time(source, job).report(start, end, rows, _COLUMNS, rows)
    if as_json:
        echo_json({**msgspec.to_builtins(report), "missing": source.missing()})
    else:
        echo_time(report, rows)
    warn_of_missing(source.missing())


def echo_time(report: TimeReport, rows: int) -> None:
    attempts = f"{report.attempts:,} attempt" + "s" * (report.attempts != 1)
    click.echo(f"Job {printable(report.job)}: {_duration(report.duration_s)}, {attempts} of tasks.")
    if report.attempts:
        _echo_path(report)
        _echo_split(report, rows)
        _echo_timeline(report)


def _echo_path(report: TimeReport) -> None:
    path, whole_s = report.critical_path, report.duration_s or 1.0
    phases = sorted(path.seconds.items(), key=lambda each: -each[1])
    shares = [f"{s / whole_s:.0%} {_WORDS[phase]}" for phase, s in phases if s / whole_s >= 0.005]
    click.echo(f"\nCritical path: {', '.join(shares)}")
    echo_table(
        ("at", "for", "doing", "name", "task_id"),
        [
            (_duration(step.start_s), _duration(step.duration_s), _WORDS[step.phase], step.name,
             step.task_id and short_ids.of_object(bytes.fromhex(step.task_id)))
            for step in path.steps
        ],
    )  # fmt: skip
    if path.more_steps:
        rest_s = max(whole_s - sum(step.duration_s for step in path.steps), 0.0)
        click.echo(f"... and {path.more_steps:,} shorter steps, {_duration(rest_s)} in all.")


def _echo_split(report: TimeReport, rows: int) -> None:
    phases = [each for each, seconds in report.seconds.items() if seconds and each != DRIVER]
    click.echo("\nSummed over all attempts:")
    echo_table(
        ("name", "attempts", *phases),
        [
            (each.name, f"{each.attempts:,}", *(_duration(each.seconds[phase]) for phase in phases))
            for each in report.by_name[:rows]
        ],
    )
    if (more := len(report.by_name) - rows) > 0:
        click.echo(f"... and {more} more.")


def _echo_timeline(report: TimeReport) -> None:
    start, end = map(_duration, report.window_s)
    click.echo(f"\nTimeline from {start} to {end}, from idle to busy as [{_SHADES}]:")
    lines: list[tuple[str, str, str]] = []
    for node in report.nodes:
        count = len(node.workers) + node.more_workers
        lines.append((node.name, _strip(node.busy, count), f"{_duration(node.busy_s)} busy"))
        for lane in node.workers:
            who = f"  worker {lane.worker_id[: short_ids.DIGITS]}"
            if lane.actor_id:
                who = f"  actor {short_ids.of_object(bytes.fromhex(lane.actor_id))}"
            lines.append(
                (who, _strip(lane.busy, 1), f"{_duration(lane.busy_s)} in {lane.attempts:,}")
            )
        if node.more_workers:
            lines.append((f"  and {node.more_workers:,} more", "", ""))
    click.echo("\n".join(table(lines)) or "Nothing ran then.")


def _strip(busy: list[float], full: int) -> str:
    top = len(_SHADES) - 1
    return "|" + "".join(_SHADES[min(ceil(top * each / full), top)] for each in busy) + "|"


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{1000 * seconds:.{seconds < 0.01:d}f} ms" if seconds else "0"
    if seconds < 600:
        return f"{seconds:.{seconds < 100:d}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
