"""Requirement lines as pip and uv read them, and the files that they include."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from shoal.environments.text_files import decode

_COMMENT = re.compile(r"(^|\s)#.*")
_INCLUDE = re.compile(r"(-[rc]|--requirement[\s=]|--constraint[\s=])\s*(['\"]?)(.+)\2")
_SHOAL_ITSELF = re.compile(r"shoal(?![\w./-])", re.IGNORECASE)
_LINKS = re.compile(r"(?:^|(?<=\s))(-f\s*|--find-links[\s=]\s*)(['\"]?)((?<=['\"]).+?|\S+)\2")

# Takes a path or a URL. None leaves the line that names it as it is.
Read = Callable[[str], bytes | None]


class Requirements(NamedTuple):
    lines: list[str]
    constraints: list[str]


def lines_of_text(text: str) -> list[str]:
    """Without comments and empty lines, and with continued lines joined."""
    lines = (_COMMENT.sub("", each) for each in text.splitlines())
    return list(filter(None, map(str.strip, "\n".join(lines).replace("\\\n", "").splitlines())))


def lines_of_file(content: bytes, name: str) -> list[str]:
    lines = lines_of_text(decode(content, name))
    for line in lines:
        if re.search("[\0\udc80-\udcff]", line):
            raise ValueError(f"{name} is not UTF-8 or UTF-16 text: it has the line {line[:80]!a}.")
    return lines


def read_if_here(path: str) -> bytes | None:
    """For where a requirement was written. A file that is not there may be the node's."""
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return file.read()


def names_shoal(line: str) -> bool:
    """Workers must run the node's own Shoal, and an installer may not see that it is there."""
    return bool(_SHOAL_ITSELF.match(line))


def is_include(line: str) -> bool:
    return bool(_INCLUDE.fullmatch(line))


def is_editable(line: str) -> bool:
    return line.startswith(("-e", "--editable"))


def is_setting(line: str) -> bool:
    """Such as an index's address. It asks for no package."""
    return line.startswith("-") and not is_editable(line) and not is_include(line)


def linked_places(line: str) -> list[str]:
    """What its `--find-links` options name."""
    return [match[3] for match in _LINKS.finditer(line)]


def flatten(lines: Iterable[str], folder: str, read: Read, on_node: bool) -> Requirements:
    """Puts the lines of each `-r` and `-c` file in its place. `folder` is where `lines` lie.

    `on_node`, the paths that are left to the installer are made to start where their line lay.
    """
    found = Requirements([], [])

    def add(lines: Iterable[str], folder: str, into: list[str], above: tuple[str, ...]) -> None:
        for line in lines:
            if match := _INCLUDE.fullmatch(line):
                name = _beside(folder, match[3])
                if name in above:
                    raise ValueError(f"The requirements file {name} includes itself.")
                if (content := read(name)) is not None:
                    inner = found.constraints if match[1].lstrip("-")[0] == "c" else found.lines
                    home = os.path.dirname(name.partition("?")[0])
                    add(lines_of_file(content, name), home, inner, (*above, name))
                    continue
                if on_node:
                    line = f"{match[1]}{match[2]}{name}{match[2]}"
            elif above and on_node:
                line = _LINKS.sub(lambda match: _links_beside(folder, match), line)
            (found.lines if line.startswith("-") else into).append(line)

    add(lines, folder, found.lines, ())
    return found


def _beside(folder: str, name: str) -> str:
    if "://" in name or name.startswith("$"):
        return name
    if "://" in folder:
        from urllib.parse import urljoin

        return urljoin(f"{folder}/", name)
    return os.path.normpath(os.path.join(folder, name))


def _links_beside(folder: str, match: re.Match[str]) -> str:
    path = _beside(folder, match[3])
    quote = '"' if " " in path else ""
    return f"{match[1]}{quote}{path}{quote}" if os.path.exists(path) else match[0]
