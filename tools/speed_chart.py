"""Prints docs/images/speed.svg, from the table of calls in docs/performance.md."""

import math
import re
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "docs/performance.md"
ROW = re.compile(r"^\| ([^|]+?) \| `\w+` \|.*\| ([\d.]+) \|$", re.MULTILINE)
WIDTH, LEFT, TOP, ROW_HEIGHT, DECADE = 720, 270, 48, 22, 195
TICKS = 1, 3, 10, 30, 100


def x_of(ratio):
    return round(LEFT + DECADE * math.log10(ratio))


def text(x, y, words, anchor="start"):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'


def elements():
    rows = sorted(ROW.findall(PAGE.read_text()), key=lambda row: -float(row[1]))
    bottom = TOP + ROW_HEIGHT * len(rows)
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 30}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">'
    )
    yield '<rect width="100%" height="100%" fill="#fff"/>'
    yield text(WIDTH // 2, 26, "Shoal's rate as a multiple of Ray's (log scale)", "middle")
    for tick in TICKS:
        yield f'<path d="M{x_of(tick)} {TOP - 6}V{bottom}" stroke="#d0d7de"/>'
        yield text(x_of(tick), bottom + 18, tick, "middle")
    for index, (name, ratio) in enumerate(rows):
        y, end = TOP + ROW_HEIGHT * index, x_of(float(ratio))
        yield text(LEFT - 8, y + 12, name, "end")
        yield f'<rect x="{LEFT}" y="{y}" width="{end - LEFT}" height="15" fill="#0f7b8a"/>'
        yield text(end + 6, y + 12, ratio)
    yield "</svg>"


if __name__ == "__main__":
    print(*elements(), sep="\n")
