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

from shoal.environments.text_files import decode
from shoal.model.os_text import is_utf8
from shoal.model.settings import MAX_PACKAGE_BYTES, MIB

_IGNORE_FILES = (".gitignore", ".rayignore", ".shoalignore")
_CLUTTER = (".git", "__pycache__")
_VIRTUAL_ENVIRONMENTS = (".venv", "venv")
_SAMPLE_BYTES = 16384

# Patterns, and the folder that they are relative to.
_Rules = tuple[str, GitIgnoreSpec]
# In a folder that is left out, only `excludes` can bring something back.
_NOTHING: list[_Rules] = [("", GitIgnoreSpec.from_lines(["*"]))]


class _Entry(NamedTuple):
    name: str  # a folder's ends in "/"
    path: str
    size_bytes: int
    mode: int


def pack(path: str, excludes: Sequence[str], as_module: bool, into: IO[bytes]) -> None:
    """A module keeps its own name at the top of the archive, and a working directory does not."""
    if os.path.isdir(path):
        rules = [("", GitIgnoreSpec.from_lines(_CLUTTER))]
        entries = list(_Walk(excludes, keeps_environments=as_module).entries(path, "", rules, ()))
        top = f"{os.path.basename(path)}/" if as_module else ""
    else:
        entries, top = [_Entry(os.path.basename(path), path, os.path.getsize(path), 0o644)], ""
    _check_size(path, entries)
    with zipfile.ZipFile(into, "w") as archive:
        for entry in entries:
            if not is_utf8(top + entry.name):
                raise ValueError(
                    f"The name of {entry.path!a} is not UTF-8, so it cannot be uploaded. Rename "
                    'it, or leave it out with "excludes".'
                )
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


class _Walk:
    """Links are followed, since what they point to may not be on the node."""

    def __init__(self, excludes: Sequence[str], keeps_environments: bool) -> None:
        self._excludes = GitIgnoreSpec.from_lines(excludes)
        self._wanted_back = [each[1:].lstrip("/") for each in excludes if each.startswith("!")]
        self._keeps_environments = keeps_environments

    def entries(
        self, folder: str, prefix: str, rules: list[_Rules], above: tuple[str, ...]
    ) -> Iterator[_Entry]:
        if (real := os.path.realpath(folder)) in above:
            return
        names = sorted(os.listdir(folder))
        for name in _IGNORE_FILES:
            if rules is not _NOTHING and os.path.isfile(path := os.path.join(folder, name)):
                rules = [*rules, (prefix, _read_patterns(path))]
        for name in names:
            path = os.path.join(folder, name)
            is_folder = os.path.isdir(path)
            relative = prefix + name + "/" * is_folder
            if self._is_excluded(path, relative, rules):
                if is_folder and any(each.startswith(relative) for each in self._wanted_back):
                    yield from self.entries(path, relative, _NOTHING, (*above, real))
            elif is_folder:
                yield _Entry(relative, path, 0, stat.S_IFDIR | 0o755)
                yield from self.entries(path, relative, rules, (*above, real))
            elif os.path.isfile(path):
                found = os.stat(path)
                mode = 0o755 if found.st_mode & 0o100 else 0o644
                yield _Entry(relative, path, found.st_size, mode)

    def _is_excluded(self, path: str, relative: str, rules: list[_Rules]) -> bool:
        for prefix, patterns in reversed([*rules, ("", self._excludes)]):
            if (verdict := patterns.check_file(relative.removeprefix(prefix)).include) is not None:
                return verdict
        return not self._keeps_environments and _is_virtual_environment(path)


def _is_virtual_environment(path: str) -> bool:
    """A package or a script may have such a name too."""
    named = os.path.basename(path) in _VIRTUAL_ENVIRONMENTS and os.path.isdir(path)
    return named and not os.path.exists(os.path.join(path, "__init__.py"))


def _read_patterns(path: str) -> GitIgnoreSpec:
    patterns = GitIgnoreSpec([])
    with open(path, "rb") as file:
        for line in decode(file.read(), path).splitlines():
            try:
                patterns += GitIgnoreSpec.from_lines([line])
            except ValueError:  # Git passes over a malformed line too
                continue
    return patterns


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
