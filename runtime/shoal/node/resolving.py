"""From requirements, which may mean something else tomorrow, to exact versions and wheels.

An included file gives way to its lines. A path or a URL gives way to a wheel of what it holds now.
What an index or a folder of links would give today becomes a constraint.
"""

from __future__ import annotations

import os
import re
import shutil
from bisect import bisect
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from importlib.metadata import Distribution, distributions
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

import msgspec
from msgspec.structs import replace

from shoal.environments.fields import ARCHIVE_SUFFIXES, WHEEL_SUFFIX
from shoal.environments.packages import digest_of
from shoal.environments.requirements import (
    flatten,
    is_editable,
    is_include,
    is_setting,
    linked_places,
    names_shoal,
)
from shoal.node.downloading import download
from shoal.node.environment_cache import Cache, Deadline
from shoal.node.installing import WHEELS_VARIABLE, Choices, Installer, Resolution
from shoal.node.job_contents import MAX_SPARE_BYTES
from shoal.node.repacking import plain_name, plain_wheel_name, repack
from shoal.node.venvs import Venv

_EXACT = re.compile(r"[\w.-]+\s*(\[.*\])?\s*===?\s*[\w.+!-]+\s*(;.*)?")
_FIXED_URL = re.compile(r"://\S*(@[0-9a-f]{40}\b|[#&]sha256=)")
_NAMED = re.compile(r"[\w.-]+\s*(\[[^\]]*\])?\s*@\s*(.*)")
# Through these an installer reads files of which the lines say nothing.
_MORE_FILES = re.compile(
    r"(^|\s)(-[cre]|--(constraint|requirement|override|editable)|\w+_(CONSTRAINT|OVERRIDE)=)|file:"
)
_FILE_SUFFIXES = (WHEEL_SUFFIX, *ARCHIVE_SUFFIXES, ".tar", ".tar.bz2")


class _Source(NamedTuple):
    """A line that names a path or a URL."""

    line: str
    path: str  # empty if it is not on this machine
    extras: str
    marker: str


class Resolver:
    """For one use. It works in the folder `scratch`, and leaves the wheels in `wheels`."""

    def __init__(
        self, installer: Installer, cache: Cache, deadline: Deadline, scratch: str, wheels: str
    ) -> None:
        self.has_built = False
        self._installer = installer
        self._cache = cache
        self._deadline = deadline
        self._scratch = scratch
        self._wheels = wheels
        self._is_live = False

    @cached_property
    def _venv(self) -> Venv:
        return Venv(self._installer, self._scratch, self._deadline)

    def resolve(self, earlier: Choices | None = None) -> Resolution:
        """`earlier` is what another node chose, if this one only has to get the wheels again."""
        installer = self._installer
        lines, constraints = flatten(installer.lines, installer.cwd, self._read, on_node=True)
        lines = [each for each in lines if not names_shoal(each)]
        constraints = [*installer.constraints, *constraints]
        self._is_live = any(is_editable(each) or is_include(each) for each in lines)
        if any("--hash" in each for each in lines):  # then they leave nothing open
            return self._resolution(lines, constraints)
        resolution = self._resolution(self._with_wheels(lines), constraints)
        choices = earlier or self._choices(resolution)
        # They come first: before 23.3, pip takes `name[extra]` for another package if it is ahead.
        lines = [*self._linked_files(resolution.lines, choices), *resolution.lines]
        return replace(self._resolution(lines, constraints), choices=choices)

    def _resolution(self, lines: list[str], constraints: list[str]) -> Resolution:
        portable = self._installer.portable
        digests = []
        for name in sorted(os.listdir(self._wheels)):
            with open(os.path.join(self._wheels, name), "rb") as file:
                digests.append(digest_of(file))
        return Resolution(
            [*map(portable, lines)], [*map(portable, constraints)], digests, self._is_live
        )

    def _read(self, name: str) -> bytes | None:
        """What cannot be had so, the installer may get with its own credentials, or explain."""
        name = self._installer.expand(name)
        with suppress(OSError, ValueError):
            if "://" in name:
                return b"".join(download(name, self._deadline))
            if os.path.isfile(path := os.path.join(self._installer.cwd, name)):
                return Path(path).read_bytes()
        return None

    # Paths and URLs

    def _with_wheels(self, lines: list[str]) -> list[str]:
        options = list(filter(is_setting, lines))
        files: dict[_Source, str] = {}
        built: dict[_Source, Distribution] = {}
        for source in filter(None, map(self._source_of, lines)):
            if _is_plain_wheel(source.path):
                files[source] = os.path.basename(shutil.copy(source.path, self._wheels))
            elif installed := self._build(source, options):
                built[source] = installed
            elif not source.marker:
                self._is_live = True
        names = {plain_name(each.partition("-")[0]) for each in files.values()}
        names |= {plain_name(each.name) for each in built.values()}
        for source, installed in built.items():
            files[source] = repack(installed, self._venv.folder, names, self._wheels)
            self.has_built = True
        instead = {
            each.line: _wheel_line(name, each.extras, each.marker) for each, name in files.items()
        }
        return [instead.get(each, each) for each in lines]

    def _source_of(self, line: str) -> _Source | None:
        text = self._installer.expand(line).partition(" --")[0]
        if line.startswith("-") or _FIXED_URL.search(text):
            return None
        place, *marker = re.split(r"\s;|;\s" if "://" in text else ";", text, maxsplit=1)
        place, extras = place.strip(), ""
        if named := _NAMED.fullmatch(place):
            extras, place = named[1] or "", named[2]
        elif with_extras := re.fullmatch(r"(.+)(\[[^\]]*\])", place):
            place, extras = with_extras.groups()
        if "/" in place or place.startswith((".", "file:")) or place.endswith(_FILE_SUFFIXES):
            return _Source(line, self._local_path(place), extras, "".join(marker).strip())
        return None

    def _local_path(self, place: str) -> str:
        if place.startswith("file:"):
            place = unquote(urlsplit(place).path)
        return "" if "://" in place else os.path.join(self._installer.cwd, place)

    def _build(self, source: _Source, options: list[str]) -> Distribution | None:
        """None if no wheel can stand for it."""
        if self._installer.tool == "uv":
            project = Path(source.path, "pyproject.toml")
            if source.path and project.is_file() and b"tool.uv.sources" in project.read_bytes():
                return None  # a wheel would not tell uv of those
            if "--no-binary" in " ".join([*options, *self._installer.options]):
                return None
        new = self._venv.install_alone([*options, source.line], os.path.isdir(source.path))
        return new[0] if len(new) == 1 and new[0].read_text("WHEEL") else None

    # Indexes and folders of links

    def _choices(self, resolution: Resolution) -> Choices:
        def choose() -> Choices:
            return self._venv.choose(resolution, Path(self._wheels))

        if not self._is_exact(resolution):
            return choose()
        identity = _choices_identity(self._installer, resolution)
        hold = self._cache.hold(identity, _writer(choose), self._deadline)
        with hold.lock:
            return msgspec.json.decode(Path(hold.folder, "choices").read_bytes(), type=Choices)

    def _is_exact(self, resolution: Resolution) -> bool:
        """Whether what was chosen for an earlier job is still what these lines ask for."""
        installer = self._installer
        if resolution.is_live or self._linked_folders(resolution.lines, installer.env):
            return False
        settings = [*installer.options, *(f"{k}={v}" for k, v in installer.variables().items())]
        return not any(map(_MORE_FILES.search, settings)) and all(
            not _MORE_FILES.search(each)
            if each.startswith("-")
            else WHEELS_VARIABLE in each or _EXACT.fullmatch(each) or _FIXED_URL.search(each)
            for each in resolution.lines
        )

    def _linked_folders(self, lines: Iterable[str], variables: dict[str, str]) -> list[str]:
        installer = self._installer
        texts = [each for each in lines if each.startswith("-")] + [" ".join(installer.options)]
        places = [place for each in texts for place in linked_places(installer.expand(each))]
        links = variables.get(f"{installer.tool.upper()}_FIND_LINKS", "")
        paths = map(self._local_path, places + links.replace(",", " ").split())
        return [each for each in paths if each and os.path.isdir(each)]

    def _linked_files(self, lines: list[str], choices: Choices) -> list[str]:
        """Unlike an index's, a folder's file may be rebuilt with the same version, or removed."""
        found = {
            plain_wheel_name(path.name): path
            for folder in self._linked_folders(lines, self._installer.own_variables)
            for path in sorted(Path(folder).glob(f"*-*-*-*-*{WHEEL_SUFFIX}"))
        }
        taken = [found[name] for name in choices.wheels if name in found]
        # They are worth the copying only as far as the head can keep them.
        taken.sort(key=os.path.getsize)
        del taken[bisect(list(accumulate(map(os.path.getsize, taken))), MAX_SPARE_BYTES // 2) :]
        for path in taken:
            shutil.copy(path, self._wheels)
        return [_wheel_line(path.name) for path in taken]


def forget_choices(installer: Installer, resolution: Resolution, cache: Cache) -> None:
    """For when they cannot be installed: an index may have lost a version."""
    cache.discard(cache.folder_for(_choices_identity(installer, resolution)))


def _choices_identity(installer: Installer, resolution: Resolution) -> object:
    return "choices", installer.identity(replace(resolution, choices=Choices()))


def _writer(choose: Callable[[], Choices]) -> Callable[[str], object]:
    return lambda folder: Path(folder, "choices").write_bytes(msgspec.json.encode(choose()))


def _is_plain_wheel(path: str) -> bool:
    if not (path.endswith(WHEEL_SUFFIX) and os.path.isfile(path)):
        return False
    found = list(distributions(path=[path]))
    return bool(found) and not any("@" in need for each in found for need in each.requires or ())


def _wheel_line(wheel: str, extras: str = "", marker: str = "") -> str:
    line = f"{wheel.partition('-')[0]}{extras} @ {WHEELS_VARIABLE}/{quote(wheel)}"
    return f"{line} ; {marker}" if marker else line
