"""`shoal list`, `shoal get` and `shoal summary`"""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

import click

from shoal.cli.arguments import address_option, json_option, timeout_option
from shoal.cli.naming import shown, with_full_ids, without_supervisors
from shoal.cli.tables import cell, echo_json, echo_table, indented, warn_of_missing
from shoal.model.short_ids import shorten
from shoal.util.plain_text import printable
from shoal.util.state.client import RESOURCES, SUMMARIES, StateClient
from shoal.util.state.filters import UserFilter
from shoal.util.state.rows import Row, RuntimeEnvState

_COLUMNS = {
    "tasks": "task_id name attempt_number state job_id worker_pid error_type",
    "actors": "actor_id class_name name state job_id node_id pid",
    "objects": "object_id object_size task_status reference_type call_site pid ip",
    "nodes": "node_id node_name node_ip is_head_node state state_message",
    "placement_groups": "placement_group_id name creator_job_id state",
    "workers": "worker_id worker_type is_alive exit_type ip pid",
    "jobs": "job_id submission_id type status entrypoint",
    "cluster_events": "event_id time severity kind message",
    "runtime_envs": "job_id node_id success creation_time_ms runtime_env",
}
_HEADINGS = {
    "attempt_number": "attempt", "creation_time_ms": "took_ms",
    "is_alive": "alive", "is_head_node": "head", "object_size": "size",
    "worker_pid": "pid", "worker_type": "type",
}  # fmt: skip
_PROSE = ("error_message", "death_cause", "exit_detail", "message", "error")
_TIMES = re.compile(r"(creation|start|end)_time(_ms)?")


class _Resource(click.Choice):  # type: ignore[type-arg]
    """Takes `placement-group` as well as `placement_groups`."""

    def __init__(self, names: Any) -> None:
        super().__init__([name.replace("_", "-") for name in names])

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        name = str(value).lower().replace("_", "-")
        plural = f"{name}s" if f"{name}s" in self.choices else name
        return str(super().convert(plural, param, ctx)).replace("-", "_")


def _parse_filters(_ctx: object, _param: object, texts: tuple[str, ...]) -> list[UserFilter]:
    filters: list[UserFilter] = []
    for text in texts:
        if (match := re.fullmatch(r"\s*(\w+)\s*(!?=)(.*)", text, re.DOTALL)) is None:
            raise click.BadParameter(f"{text!r} is neither FIELD=VALUE nor FIELD!=VALUE.")
        filters.append((match[1], match[2], match[3]))
    return filters


_filter_option = click.option(
    "-f",
    "--filter",
    "filters",
    multiple=True,
    callback=_parse_filters,
    metavar="FIELD=VALUE",
    help="Only rows with this value, or with != only the others. Can be repeated.",
)
_all_option = click.option(
    "--all", "everything", is_flag=True, help="Also the supervisors that run submitted jobs."
)
_format_option = click.option(
    "--format",
    "form",
    type=click.Choice(["default", "table", "json", "yaml"], case_sensitive=False),
    default="default",
    help="json is the same as --json.",
)


def _for_query(
    client: StateClient, resource: str, filters: list[UserFilter], everything: bool
) -> list[UserFilter]:
    filters = with_full_ids(source := client.source(), filters)
    return filters if everything else without_supervisors(source, resource, filters)


def _printer(form: str, as_json: bool) -> Callable[[object], None] | None:
    """None if the output is for people."""
    if as_json and form not in ("default", "json"):
        raise click.UsageError(f"Give --json or --format {form}, not both.")
    return echo_json if as_json or form == "json" else _echo_yaml if form == "yaml" else None


def _echo_yaml(value: object) -> None:
    import yaml

    click.echo(yaml.safe_dump(value, sort_keys=False, explicit_start=True), nl=False)


@click.command("list")
@click.argument("resource", type=_Resource(RESOURCES))
@_filter_option
@click.option("--limit", type=click.IntRange(0), default=100, show_default=True, help="Most rows.")
@click.option("--detail", is_flag=True, help="Show every field.")
@_all_option
@_format_option
@timeout_option
@address_option
@json_option
def list_command(
    resource: str,
    filters: list[UserFilter],
    limit: int,
    detail: bool,
    everything: bool,
    form: str,
    timeout: float,
    address: str | None,
    as_json: bool,
) -> None:
    """List tasks, actors, objects, nodes, groups, workers, jobs, events or runtime envs.

    What is alive or unfinished comes first, and objects come by size. A task has a row for each
    attempt. Of events, the latest are shown, in order.

    \b
      shoal list tasks -f state=FAILED --detail
      shoal list actors -f class_name=Trainer -f 'state!=DEAD'
      shoal list tasks -f job_id=SUBMISSION_ID -f actor_id=ACTOR_NAME
      shoal list cluster-events -f severity=ERROR
    """
    echo, client = _printer(form, as_json), StateClient.find(address, timeout)
    result = client.list(resource, _for_query(client, resource, filters, everything), limit, detail)
    if echo:
        names = RESOURCES[resource][0].list_columns(detail)
        rows = map(Row.asdict, result.value)
        echo([{name: row[name] for name in names} for row in rows])
    elif not result.value:
        click.echo(f"No {resource.replace('_', ' ')}{' match' if filters else ''}.")
    elif detail:
        click.echo("\n\n".join(map(_in_full, result.value)))
    else:
        names = _COLUMNS[resource].split()
        echo_table(
            [_HEADINGS.get(name, name) for name in names],
            ([_in_table(name, row[name]) for name in names] for row in result.value),
        )
    if result.truncated:
        click.echo(f"More than {limit} match. Raise --limit, or add a --filter.", err=True)
    warn_of_missing(result.missing)


@click.command("get")
@click.argument("resource", type=_Resource(each for each in RESOURCES if each != "runtime_envs"))
@click.argument("some_id", metavar="ID")
@_format_option
@timeout_option
@address_option
@json_option
def get_command(
    resource: str, some_id: str, form: str, timeout: float, address: str | None, as_json: bool
) -> None:
    """Show one task, actor, object, node, group, worker, job or cluster event in full.

    ID is an id, full or short, a name or a submission id. A task shows each of its attempts, the
    latest first, and an object each process that holds it.
    With --json those two give a list.

    \b
      shoal get task 3fa2b1c0-17
      shoal get actor trainer
    """
    echo, client = _printer(form, as_json), StateClient.find(address, timeout)
    is_event = resource == "cluster_events"
    result = client.get(resource, some_id if is_event else client.resolve(some_id, resource).id)
    warn_of_missing(result.missing)
    if not result.value:
        raise click.ClickException(f"None of the known {resource} has the id {some_id!r}.")
    if echo:
        rows = [row.asdict() for row in result.value]
        echo(rows if resource in ("tasks", "objects") else rows[0])
    else:
        click.echo("\n\n".join(map(_in_full, result.value)))


@click.command("summary")
@click.argument("resource", type=_Resource(SUMMARIES))
@_filter_option
@_all_option
@timeout_option
@address_option
@json_option
def summary_command(
    resource: str,
    filters: list[UserFilter],
    everything: bool,
    timeout: float,
    address: str | None,
    as_json: bool,
) -> None:
    """Count tasks, actors or objects by kind and state.

    \b
      shoal summary tasks -f job_id=JOB_ID
    """
    client = StateClient.find(address, timeout)
    result = client.summarize(resource, _for_query(client, resource, filters, everything))
    groups: dict[str, dict[str, Any]] = result.value["summary"]
    if as_json:
        echo_json(result.value)
    elif not groups:
        click.echo(f"No {resource}{' match' if filters else ''}.")
    elif resource == "objects":
        echo_table(
            ["made_by", "count", "size_mb", "processes", "held_as"],
            (
                [site, each["total_objects"], f"{each['total_size_mb']:.1f}",
                 each["total_num_workers"], _counts(each["ref_type_counts"])]
                for site, each in groups.items()
            ),
        )  # fmt: skip
    else:
        by_name = {name: each["state_counts"] for name, each in groups.items()}
        rows = ([name, sum(counts.values()), _counts(counts)] for name, counts in by_name.items())
        echo_table(["name", "count", "states"], rows)
    warn_of_missing(result.missing)


def _in_table(field: str, value: Any) -> object:
    return (
        shorten(value) if field in ("message", "state_message") and value else shown(field, value)
    )


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def _in_full(row: Row) -> str:
    lines = []
    for name, value in row.asdict().items():
        if name == "death_cause" and value:
            value = value["actor_died_error_context"]["error_message"]
        if _TIMES.fullmatch(name) and not isinstance(row, RuntimeEnvState):  # there it is a length
            when = value and datetime.fromtimestamp(value / 1000).astimezone()
            name, value = name.removesuffix("_ms"), when and when.isoformat(" ", "milliseconds")
            value = value or None
        if name in _PROSE and value and "\n" in value:
            lines.append(f"{name}:\n{indented(value, '    ')}")
        else:
            lines.append(f"{name}: {printable(cell(value))}")
    return "\n".join(lines)
