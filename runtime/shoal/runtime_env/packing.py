"""From files on this machine to a zip archive whose bytes depend only on their content."""

from __future__ import annotations

import os
import stat
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

from pathspec import GitIgnoreSpec

from shoal.model.settings import MAX_PACKAGE_BYTES, MIB

_IGNORE_FILES = (".gitignore", ".rayignore", ".shoalignore")
_CLUTTER = (".git", "__pycache__")
_VIRTUAL_ENVIRONMENTS = (".venv", "venv")
_SAMPLE_BYTES = 16384

# Patterns, and the folder that they are relative to.
_Rules = tuple[str, GitIgnoreSpec]


class _Entry(NamedTuple):
    name: str  # a folder's ends in "/"
    path: str
    size_bytes: int
    mode: int


def pack(path: str, excludes: Sequence[str], as_module: bool, into: IO[bytes]) -> None:
    """A module keeps its own name at the top of the archive, and a working directory does not."""
    if os.path.isdir(path):
        defaults = _CLUTTER if as_module else _CLUTTER + _VIRTUAL_ENVIRONMENTS
        rules = [("", GitIgnoreSpec.from_lines(defaults))]
        entries = list(_walk(path, "", rules, GitIgnoreSpec.from_lines(excludes), ()))
        top = f"{os.path.basename(path)}/" if as_module else ""
    else:
        entries, top = [_Entry(os.path.basename(path), path, os.path.getsize(path), 0o644)], ""
    _check_size(path, entries)
    with zipfile.ZipFile(into, "w") as archive:
        for entry in entries:
            info = zipfile.ZipInfo(top + entry.name)
            info.external_attr = entry.mode << 16
            if info.is_dir():
                archive.writestr(info, b"")
            else:
                with open(entry.path, "rb") as file:
                    content = file.read()
                archive.writestr(info, content, _method_for(content), compresslevel=1)


def _method_for(content: bytes) -> int:
    """Deflating what is compressed already, such as weights or images, only takes time."""
    sample = content[:_SAMPLE_BYTES]
    shrinks = len(zlib.compress(sample, 1)) < 0.9 * len(sample)
    return zipfile.ZIP_DEFLATED if shrinks else zipfile.ZIP_STORED


def _walk(
    folder: str, prefix: str, rules: list[_Rules], excludes: GitIgnoreSpec, above: tuple[str, ...]
) -> Iterator[_Entry]:
    """Links are followed, since what they point to may not be on the node."""
    if (real := os.path.realpath(folder)) in above:
        return
    names = sorted(os.listdir(folder))
    for name in _IGNORE_FILES:
        if name in names and os.path.isfile(path := os.path.join(folder, name)):
            rules = [*rules, (prefix, _read_patterns(path))]
    for name in names:
        path = os.path.join(folder, name)
        is_folder = os.path.isdir(path)
        relative = prefix + name + "/" * is_folder
        if _is_excluded(relative, [*rules, ("", excludes)]):
            continue
        if is_folder:
            yield _Entry(relative, path, 0, stat.S_IFDIR | 0o755)
            yield from _walk(path, relative, rules, excludes, (*above, real))
        elif os.path.isfile(path):
            found = os.stat(path)
            yield _Entry(relative, path, found.st_size, 0o755 if found.st_mode & 0o100 else 0o644)


def _read_patterns(path: str) -> GitIgnoreSpec:
    patterns = GitIgnoreSpec([])
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        for line in file.read().splitlines():
            try:
                patterns += GitIgnoreSpec.from_lines([line])
            except ValueError:  # Git passes over a malformed line too
                continue
    return patterns


def _is_excluded(relative: str, rules: list[_Rules]) -> bool:
    for prefix, patterns in reversed(rules):
        if (verdict := patterns.check_file(relative.removeprefix(prefix)).include) is not None:
            return verdict
    return False


def _check_size(path: str, entries: list[_Entry]) -> None:
    sizes: Counter[str] = Counter()
    for entry in entries:
        sizes[entry.name.partition("/")[0]] += entry.size_bytes
    if sizes.total() > MAX_PACKAGE_BYTES:
        largest = ", ".join(f"{name} ({size / MIB:.0f} MiB)" for name, size in sizes.most_common(3))
        raise ValueError(
            f"{path} holds {sizes.total() / MIB:.0f} MiB, and a runtime environment can upload "
            f"{MAX_PACKAGE_BYTES // MIB} MiB of it. The largest parts are {largest}. Leave some "
            'out with "excludes" or a .gitignore file.'
        )
