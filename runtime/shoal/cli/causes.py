"""Deadlocks and slow tasks, as `shoal explain` prints them."""

from __future__ import annotations

import click

from shoal.cli.code_lines import place
from shoal.util.debugging.causes import Cause
from shoal.util.plain_text import printable


def echo_causes(causes: list[Cause]) -> None:
    for cause in causes:
        held_up = f" (it holds up at least {cause.held_up:,} more)" * bool(cause.held_up)
        click.echo(printable(f"{cause.kind.capitalize()}: {cause.name}{held_up}"))
        for step in cause.steps:
            click.echo(f"  {printable(step.text)}")
            if step.file and step.line and step.function:
                click.echo(place(step.file, step.line, step.function, step.code or "", "    "))
        click.echo(f"  {cause.advice}")
