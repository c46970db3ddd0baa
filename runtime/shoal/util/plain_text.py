"""Users' text as it may be shown on a terminal."""

from __future__ import annotations

from collections.abc import Sequence


def printable(value: object, keep_lines: bool = False) -> str:
    """With escapes in place of control characters, which could move the cursor or fake a row."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or (keep_lines and char == "\n") else ascii(char)[1:-1]
        for char in text
    )


def table(rows: Sequence[Sequence[object]], separator: str = "  ") -> list[str]:
    """Lines with the columns aligned."""
    cells = [[printable(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [separator.join(map(str.ljust, row, widths)).rstrip() for row in cells]
