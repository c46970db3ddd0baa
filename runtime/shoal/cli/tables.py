"""The output of the commands that look inside a cluster."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Iterable, Sequence

import click

from shoal.model.short_ids import shorten
from shoal.util.plain_text import printable, table

_NEVER_CUT = 24


def echo_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def echo_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[printable(cell(value)) for value in row] for row in rows]
    lines = [[name.upper() for name in header], *cells]
    if sys.stdout.isatty():
        lines = fitted(lines, shutil.get_terminal_size().columns)
    click.echo("\n".join(table(lines)))


def fitted(rows: list[list[str]], columns: int) -> list[list[str]]:
    """With the widest cells cut short, so that no line wraps. Ids and states always fit."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    room, limit = columns - 2 * (len(widths) - 1), max(widths)
    limit = min(limit, max(room, _NEVER_CUT))
    while limit > _NEVER_CUT and sum(min(width, limit) for width in widths) > room:
        limit -= 1
    cuttable = [not name.endswith("ID") for name in rows[0]]
    return [
        [
            f"{text[: limit - 3]}..." if may_cut and len(text) > limit else text
            for text, may_cut in zip(row, cuttable, strict=True)
        ]
        for row in rows
    ]


def cell(value: object) -> str:
    if value is None or value in ("", {}, []):
        return "-"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, (dict, list)) else str(value)


def indented(text: str, prefix: str = "  ") -> str:
    """Users' text that has lines of its own, none of which can pass for one of ours."""
    return "\n".join(prefix + line for line in printable(text, keep_lines=True).split("\n"))


def warn_of_missing(missing: list[str]) -> None:
    for text in missing:
        click.echo(f"Incomplete: {printable(shorten(text))}", err=True)
