"""Running the edition of a program's modules that its driver has.

Each reload in a driver starts an edition (`shoal/reloading.py`). Its number is part of the scope of
tasks and actors, and a worker serves one edition all its life, so no process ever holds two. The
source of what has been reloaded travels ahead of each function and class, since the files that a
worker sees may be an upload from before the edit, or have been edited again.
"""

from __future__ import annotations

import linecache
import sys
from collections.abc import Sequence
from importlib import reload
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from types import CodeType, ModuleType
from typing import Any

from shoal.worker.reductions import Reduced, nth

Sources = dict[str, tuple[str, bytes]]  # by module: its path on the driver, and its content

sources_by_edition: dict[int, Sources] = {}


def in_edition(target: object, edition: int) -> Any:
    """Is loaded as `target`, once the process has entered the edition."""
    return Reduced(nth, 1, Reduced(enter, edition, sources_by_edition[edition]), target)


def enter(edition: int, sources: Sources) -> None:
    if edition in sources_by_edition:
        return
    sys.meta_path.insert(0, finder := _Finder(sources))
    for name in [name for name in sources if name in sys.modules]:  # by a setup hook, say
        reload(sys.modules[name])
    finder.has_entered = True
    sources_by_edition[edition] = sources


class _Finder:
    def __init__(self, sources: Sources) -> None:
        self.has_entered = False
        self._sources = sources

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # A task that reloads a module itself wants what the file holds now.
        if name not in self._sources or (target is not None and self.has_entered):
            return None
        file, source = self._sources[name]
        if (here := PathFinder.find_spec(name, path)) and str(here.origin).endswith(".py"):
            file = str(here.origin)  # the module may look for data beside itself
        return spec_from_file_location(name, file, loader=_Loader(name, file, source))


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        # For tracebacks and `inspect`. An entry without a time is never compared with its file.
        lines = decode_source(self._source).split("\n")
        linecache.cache[self.path] = 0, None, [f"{line}\n" for line in lines], self.path
        return compile(self._source, self.path, "exec", dont_inherit=True)
