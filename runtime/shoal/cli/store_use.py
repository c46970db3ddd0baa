"""`shoal memory --by-line`"""

from __future__ import annotations

import click

from shoal.cli.code_lines import place
from shoal.model.short_ids import DIGITS
from shoal.util.debugging.store_use import StoreUse
from shoal.util.plain_text import printable
from shoal.wire.holdings import Line


def echo_store_use(use: StoreUse) -> None:
    spilled = f", and {_size(use.spilled_bytes)} more is on disk" * bool(use.spilled_bytes)
    click.echo(f"The stores hold {_size(use.used_bytes)} of {_size(use.capacity_bytes)}{spilled}.")
    for share in use.shares:
        objects = f"{share.objects:,} object" + "s" * (share.objects != 1)
        click.echo(printable(f"{_size(share.size_bytes)} in {objects} from {share.made_by}"))
        if share.made_at is not None:
            _echo_line(share.made_at)
        where = f"{share.process}, pid {share.pid} on node {share.node_id[:DIGITS]}"
        click.echo(printable(f"  Kept by {share.kept_by}, in {where}."))
        for line in share.variable.changed_at if share.variable else ():
            _echo_line(line)
    if use.more_shares:
        click.echo(f"... and {use.more_shares} more, none of them larger.")
    if use.lacks_lines:
        click.echo(
            "For the line that made each, run the job with SHOAL_record_ref_creation_sites=1."
        )


def _echo_line(line: Line) -> None:
    click.echo(place(line.file, line.line, line.function, line.code, "    "))


def _size(size_bytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size_bytes < 1024:
            return f"{size_bytes:.{size_bytes < 100 and unit != 'B':d}f} {unit}"
        size_bytes /= 1024
    return f"{size_bytes:.1f} TiB"
