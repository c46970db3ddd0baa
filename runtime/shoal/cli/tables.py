"""The output of the commands that look inside a cluster."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

import click

from shoal.util.plain_text import printable, table


def echo_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def echo_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[cell(value) for value in row] for row in rows]
    click.echo("\n".join(table([[name.upper() for name in header], *cells])))


def cell(value: object) -> str:
    if value is None or value in ("", {}, []):
        return "-"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, (dict, list)) else str(value)


def indented(text: str, prefix: str = "  ") -> str:
    """Users' text that has lines of its own, none of which can pass for one of ours."""
    return "\n".join(prefix + line for line in printable(text, keep_lines=True).split("\n"))


def warn_of_missing(missing: list[str]) -> None:
    for text in missing:
        click.echo(f"Incomplete: {printable(text)}", err=True)
