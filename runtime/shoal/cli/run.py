"""`shoal run`."""

from __future__ import annotations

import hashlib
import os
import sys
from pathlib import Path

import click

from shoal.compat.folder import write_folder
from shoal.launch.private_dirs import runtime_dir


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as for python -m.")
@click.option("--address", metavar="ADDRESS", help="The cluster that ray.init() connects to.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(is_module: bool, address: str | None, script: str, arguments: tuple[str, ...]) -> None:
    """Run a program that was written for Ray, unchanged.

    In it, its workers and its subprocesses, `import ray` and the `ray` command are Shoal, even
    where Ray is installed.
    """
    if not is_module and script != "-" and not os.path.exists(script):
        raise click.ClickException(f"There is no file {script}. For a module, use -m.")
    # It outlives this run, as subprocesses may. `bin/ray` names the interpreter, so each has one.
    interpreter = hashlib.sha256(os.fsencode(sys.executable)).hexdigest()[:12]
    folder = Path(runtime_dir(), f"alias-{interpreter}")
    write_folder(folder)
    environment = dict(os.environ)
    for name, first, default in ("PYTHONPATH", folder, ""), ("PATH", folder / "bin", os.defpath):
        environment[name] = os.pathsep.join(filter(None, [str(first), os.getenv(name, default)]))
    if address:
        environment["SHOAL_ADDRESS"] = address
    start = [sys.executable, "-m" if is_module else "--", script, *arguments]
    os.execve(sys.executable, start, environment)
