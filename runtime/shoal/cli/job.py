"""`shoal job`"""

from __future__ import annotations

import json
import re
import shlex
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import click

from shoal.cli.arguments import json_object, json_option
from shoal.cli.tables import echo_json, echo_table
from shoal.util.plain_text import printable

if TYPE_CHECKING:
    from shoal.job_submission import JobDetails, JobSubmissionClient

F = TypeVar("F", bound=Callable[..., Any])

_POLL_S = 0.1

_address_option = click.option(
    "--address",
    metavar="URL",
    help="shoal://HOST:10001 or http://HOST:8265. [default: SHOAL_ADDRESS, or the cluster on this "
    "machine]",
)


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.exceptions.Exit, click.Abort):  # these are RuntimeErrors too
            raise
        except RuntimeError as refusal:
            raise click.ClickException(str(refusal)) from None


@click.group("job", cls=_Group)
def command() -> None:
    """Run programs in a cluster, without staying connected to it."""


def _client(address: str | None) -> JobSubmissionClient:
    from shoal.job_submission import JobSubmissionClient

    return JobSubmissionClient(address)


def _submission_id(client: JobSubmissionClient, text: str) -> str:
    """It may be given as the id of the job's driver, which is what `shoal list` shows of it."""
    if re.fullmatch("[0-9a-f]{8}", text):
        jobs = [job for job in client.list_jobs() if job.submission_id]
        if all(job.submission_id != text for job in jobs):
            return next((job.submission_id or "" for job in jobs if job.job_id == text), text)
    return text


def _read_environment(_ctx: click.Context, _param: click.Parameter, file: BinaryIO | None) -> Any:
    if file is None:
        return None
    from shoal import runtime_env
    from shoal.model.yaml_text import read_yaml

    name = getattr(file, "name", "The input")
    try:
        env = read_yaml(file.read()) or {}
        runtime_env.check(env)
    except (ValueError, TypeError) as error:
        raise click.BadParameter(f"{name}: {error}") from None
    return env


def _json_flag(*names: str, help: str) -> Callable[[F], F]:
    return click.option(*names, callback=json_object, metavar="JSON", help=help)


@command.command("submit", context_settings={"allow_interspersed_args": False})
@_address_option
@click.option("--submission-id", help="[default: made up]")
@click.option("--working-dir", help="A folder to upload and to run in.")
@click.option(
    "--runtime-env", "env_file", type=click.File("rb"), callback=_read_environment,
    help="A runtime environment, as a YAML or JSON file.",
)  # fmt: skip
@_json_flag("--runtime-env-json", "env", help="A runtime environment.")
@_json_flag("--metadata-json", "metadata", help="Strings to keep with the job.")
@click.option("--entrypoint-num-cpus", type=float, help="Held while the command runs.")
@click.option("--entrypoint-num-gpus", type=float, help="Likewise.")
@click.option("--entrypoint-memory", type=int, help="Likewise, in bytes.")
@_json_flag("--entrypoint-resources", help="Likewise.")
@_json_flag("--entrypoint-label-selector", help="The nodes on which the command may run.")
@click.option("--no-wait", is_flag=True, help="Print the job's id and return.")
@click.argument("entrypoint", nargs=-1, required=True)
def submit(
    address: str | None,
    working_dir: str | None,
    env_file: dict[str, Any] | None,
    env: dict[str, Any] | None,
    no_wait: bool,
    entrypoint: tuple[str, ...],
    **options: Any,
) -> None:
    """Run ENTRYPOINT in the cluster, show its output, and exit as it does.

    A single word is a shell command. Ctrl-C leaves the job running.

    \b
    shoal job submit --working-dir . -- python train.py --epochs 3
    """
    if env_file is not None and env is not None:
        raise click.UsageError("Give --runtime-env or --runtime-env-json, not both.")
    env = {**(env_file or env or {}), **({"working_dir": working_dir} if working_dir else {})}
    line = entrypoint[0] if len(entrypoint) == 1 else shlex.join(entrypoint)
    client = _client(address)
    job_id = client.submit_job(entrypoint=line, runtime_env=env, **options)
    if no_wait:
        click.echo(job_id)
        return
    click.echo(f"Job {job_id} is submitted.", err=True)
    try:
        if (job := client.get_job_info(job_id)).status == "PENDING" and _asks_for_room(options):
            click.echo(job.message, err=True)
        _follow(client, job_id)
    except KeyboardInterrupt:
        click.echo(f"\nIt runs on. `shoal job stop {shlex.quote(job_id)}` stops it.", err=True)
        raise click.exceptions.Exit(130) from None
    job = client.get_job_info(job_id)
    # The output has been shown, so a message that quotes it is cut short.
    click.echo(_summary(job).partition(" Its output ended with:")[0], err=True)
    if job.status != "SUCCEEDED":
        code = job.driver_exit_code or 1
        raise click.exceptions.Exit(code if code > 0 else 128 - code)


def _asks_for_room(options: dict[str, Any]) -> bool:
    return any(value for name, value in options.items() if name.startswith("entrypoint_"))


def _follow(client: JobSubmissionClient, job_id: str) -> None:
    import asyncio

    async def show() -> None:
        async for text in client.tail_job_logs(job_id):
            click.echo(text, nl=False, color=True)

    asyncio.run(show())


def _summary(job: JobDetails) -> str:
    message = printable(job.message or "", keep_lines=True)
    return f"Job {printable(job.submission_id or '')}: {job.status}. {message}".rstrip()


@command.command("status")
@_address_option
@json_option
@click.argument("job_id")
def status(address: str | None, as_json: bool, job_id: str) -> None:
    """Show a job's status, and what it waits for or why it failed."""
    client = _client(address)
    job = client.get_job_info(_submission_id(client, job_id))
    click.echo(json.dumps(job.model_dump(), indent=2) if as_json else _summary(job))


@command.command("logs")
@_address_option
@click.option("-f", "--follow", is_flag=True, help="Go on until the job has ended.")
@click.argument("job_id")
def logs(address: str | None, follow: bool, job_id: str) -> None:
    """Print a job's output."""
    job_id = _submission_id(client := _client(address), job_id)
    if follow:
        _follow(client, job_id)
    else:
        click.echo(client.get_job_logs(job_id), nl=False, color=True)


@command.command("stop")
@_address_option
@click.option("--no-wait", is_flag=True, help="Do not wait until it has ended.")
@click.argument("job_id")
def stop(address: str | None, no_wait: bool, job_id: str) -> None:
    """End a job: SIGTERM, and SIGKILL a few seconds later."""
    job_id = _submission_id(client := _client(address), job_id)
    client.stop_job(job_id)
    while not (job := client.get_job_info(job_id)).status.is_terminal() and not no_wait:
        time.sleep(_POLL_S)
    click.echo(_summary(job))


@command.command("delete")
@_address_option
@click.argument("job_id")
def delete(address: str | None, job_id: str) -> None:
    """Forget a job that has ended, and its output."""
    job_id = _submission_id(client := _client(address), job_id)
    client.delete_job(job_id)
    click.echo(f"Job {job_id} is deleted.")


@command.command("list")
@_address_option
@json_option
def list_jobs(address: str | None, as_json: bool) -> None:
    """List the submitted jobs, oldest first."""
    jobs = [job for job in _client(address).list_jobs() if job.submission_id]
    if as_json:
        echo_json([job.model_dump() for job in jobs])
        return
    rows = [
        [job.submission_id, job.status, _time(job.start_time), _time(job.end_time), job.entrypoint]
        for job in jobs
    ]
    echo_table(["id", "status", "started", "ended", "entrypoint"], rows)


def _time(milliseconds: int | None) -> str:
    return time.strftime("%F %T", time.localtime(milliseconds / 1000)) if milliseconds else ""
