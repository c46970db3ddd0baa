"""`shoal stack` and `shoal profile`"""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from shoal.cli.arguments import address_option, json_option
from shoal.cli.code_lines import place
from shoal.cli.tables import echo_json, warn_of_missing
from shoal.util.debugging.flame_graph import flame_graph
from shoal.util.debugging.profiles import MAX_DURATION_S, MAX_RATE_HZ, take_profile
from shoal.util.debugging.stacks import ProcessStacks, ThreadStack, read_stacks
from shoal.util.debugging.targets import KINDS, Target, find_target
from shoal.util.plain_text import printable
from shoal.util.state.client import StateClient
from shoal.util.state.source import Source

F = TypeVar("F", bound=Callable[..., Any])


def _common_options(command: F) -> F:
    options = [
        click.argument("target", required=False),
        *(click.option(f"--{kind}", metavar="ID", help=f"Only this {kind}.") for kind in KINDS),
        click.option("--native", is_flag=True, help="Add C and C++ frames. It pauses the process."),
        click.option("--internals", is_flag=True, help="Keep Shoal's own frames and threads."),
        address_option,
        json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _find(address: str | None, named: dict[str, str | None]) -> tuple[Source, Target]:
    given = [(kind, text) for kind, text in named.items() if text is not None]
    if len(given) > 1:
        raise click.UsageError("Name one task, actor, node, job or worker.")
    kind, text = given[0] if given else ("target", None)
    source = StateClient.find(address).source()
    return source, find_target(source, text, None if kind == "target" else kind)


@click.command("stack")
@_common_options
def stack_command(
    native: bool, internals: bool, address: str | None, as_json: bool, **named: str | None
) -> None:
    """Show what running code is doing now, even while it holds the GIL.

    TARGET is the id or the name of a task, an actor, a node or a job, or a worker's id. With none,
    the whole cluster is shown.
    """
    source, target = _find(address, named)
    processes = read_stacks(source, target, internals, native)
    if as_json:
        echo_json(msgspec.to_builtins(processes))
    else:
        idle = [each for each in processes if not (each.threads or each.note)]
        blocks = [_process(each) for each in processes if len(processes) == 1 or each not in idle]
        if len(processes) != 1 and (idle or not processes):
            count = "1 process is" if len(idle) == 1 else f"{len(idle)} processes are"
            blocks.append(f"{count} idle." if idle else "No process is running.")
        click.echo("\n\n".join(blocks))
    warn_of_missing(source.missing())


def _process(process: ProcessStacks) -> str:
    lines = [printable(f"{process.title}, pid {process.pid} on node {process.node_name}")]
    if process.note or not process.threads:
        lines.append(f"  {printable(process.note) or 'It is idle.'}")
    alike: dict[bytes, list[ThreadStack]] = {}
    for thread in process.threads:
        key = msgspec.msgpack.encode([thread.task_name, thread.frames])
        alike.setdefault(key, []).append(thread)
    for first, *others in alike.values():
        heading = f"{'Coroutine ' * first.is_coroutine}{first.name}"
        heading += f": {first.summary}" * bool(first.summary)
        lines.append(f"  {printable(heading)}" + f" (and {len(others)} more here)" * bool(others))
        lines += [place(f.file, f.line, f.function, f.code, "    ") for f in first.frames]
    return "\n".join(lines)


@click.command("profile")
@click.option(
    "-d",
    "--duration",
    "duration_s",
    type=click.IntRange(1, MAX_DURATION_S),
    default=5,
    show_default=True,
    help="Seconds to sample for.",
)
@click.option(
    "--rate",
    "rate_hz",
    type=click.IntRange(1, MAX_RATE_HZ),
    default=100,
    show_default=True,
    help="Samples a second.",
)
@click.option("--cpu", "on_cpu", is_flag=True, help="Leave out the time spent asleep or waiting.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Where to write the flame graph. [default: profile.svg, or with --json nowhere]",
)
@_common_options
def profile_command(
    duration_s: int,
    rate_hz: int,
    on_cpu: bool,
    output: Path | None,
    native: bool,
    internals: bool,
    address: str | None,
    as_json: bool,
    **named: str | None,
) -> None:
    """Sample running code for a while, and draw where its time goes as a flame graph.

    TARGET is as for `shoal stack`.
    """
    output = output or (None if as_json else Path("profile.svg"))
    if output is not None and not output.parent.is_dir():
        raise click.BadParameter(f"there is no folder {output.parent}", param_hint="--output")
    source, target = _find(address, named)
    if sys.stderr.isatty():
        click.echo(f"Sampling for {duration_s} s.", err=True)
    profile = take_profile(source, target, duration_s, rate_hz, on_cpu, internals, native)
    total, processes = profile.root.samples, "process" + "es" * (profile.processes != 1)
    heading = f"{total:,} samples of {profile.processes} {processes} in {duration_s} s"
    if output is not None:
        output.write_text(flame_graph(profile.root, heading), encoding="utf-8")
    if as_json:
        echo_json(msgspec.to_builtins(profile))
    else:
        click.echo(f"{heading}. The flame graph is in {output}.")
        for hot in profile.hottest:
            at = hot.line
            text = place(at.file, at.line, at.function, at.code, " " * 8).lstrip()
            click.echo(f"{hot.samples / total:6.1%}  {text}")
        for note in profile.notes:
            click.echo(printable(note), err=True)
    warn_of_missing(source.missing())
