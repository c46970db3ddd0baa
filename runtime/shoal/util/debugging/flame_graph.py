"""A profile as an SVG file. It has no script, and users' text is only ever an element's text."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, tostring

from shoal.util.debugging.profiles import Box
from shoal.util.plain_text import printable
from shoal.wire.stacks import LIBRARY, USER

_WIDTH = 1200
_MARGIN = 10
_TOP = 40
_ROW = 18
_CHAR = 7.3
_HUES = {USER: 28, LIBRARY: 175}


def flame_graph(root: Box, heading: str) -> str:
    placed = list(_place(root, _MARGIN, 0, (_WIDTH - 2 * _MARGIN) / max(root.samples, 1)))
    height = _TOP + _ROW * (1 + max(depth for *_, depth in placed)) + _MARGIN
    image = Element("svg", {"font-family": "monospace", "font-size": "12"})
    image.attrib.update(xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {_WIDTH} {height}")
    SubElement(image, "rect", width="100%", height="100%", fill="white")
    SubElement(image, "text", x=str(_MARGIN), y="24").text = printable(heading)
    for box, left, width, depth in placed:
        group, top = SubElement(image, "g"), _TOP + _ROW * depth
        SubElement(group, "title").text = _details(box, root.samples)
        size = {"x": f"{left:.1f}", "y": str(top), "width": f"{width:.1f}", "height": str(_ROW)}
        SubElement(group, "rect", size, fill=_colour(box), stroke="white", rx="2")
        if (room := int((width - 6) / _CHAR)) >= 3:
            label = _label(box)
            text = SubElement(group, "text", x=f"{left + 3:.1f}", y=str(top + 13))
            text.text = label if len(label) <= room else f"{label[: room - 1]}…"
    return tostring(image, "unicode")


def _place(
    box: Box, left: float, depth: int, scale: float
) -> Iterator[tuple[Box, float, float, int]]:
    yield box, left, box.samples * scale, depth
    for child in box.children:
        yield from _place(child, left, depth + 1, scale)
        left += child.samples * scale


def _label(box: Box) -> str:
    file = box.file.rpartition("/")[2]
    return printable(f"{box.name} ({file}:{box.line})" if box.line else box.name)


def _details(box: Box, total: int) -> str:
    share = f"{box.samples:,} samples, {box.samples / max(total, 1):.1%}"
    place = f"{box.file}:{box.line}" if box.line else box.file
    return "\n".join(printable(each) for each in (box.name, place, box.code, share) if each)


def _colour(box: Box) -> str:
    shade = zlib.crc32(box.name.encode(errors="replace")) % 16
    if box.origin in _HUES:
        return f"hsl({_HUES[box.origin] + shade}, 75%, {66 + shade // 2}%)"
    return f"hsl(215, 15%, {78 + shade // 2}%)"
