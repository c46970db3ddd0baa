"""Noticing that a driver has reloaded a module, and starting an edition (`worker/editions.py`).

A new edition is a new `session.scope`, so each function is bound again at its next call, and the
call path has nothing more to check.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from itertools import count
from time import time
from types import ModuleType

from msgspec.structs import replace

from shoal.worker.session import session

_CLOCK_SLACK_S = 0.05  # files are stamped by a coarser clock
_numbers = count(1)


class ReloadWatch:
    """An import finder that finds nothing. Python asks it about each import and each reload."""

    def __init__(self) -> None:
        self._started_at = time()
        self._loaded_at: dict[str, float] = {}
        self._loaded_before = set(sys.modules)
        ipython = sys.modules.get("IPython")
        self._shell = getattr(ipython, "get_ipython", lambda: None)()

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        if self._shell is not None:
            self._shell.events.register("pre_run_cell", self._before_cell)

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        if self._shell is not None:
            self._shell.events.unregister("pre_run_cell", self._before_cell)

    def invalidate_caches(self) -> None:
        pass

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if target is not None:
            # Even unedited, a module may read new settings. But libraries reload theirs at will.
            file = vars(target).get("__file__")
            if file and (not _is_installed(file) or self._was_edited(name, file)):
                self._start_edition(name, file)
        elif name in self._loaded_at or name in self._loaded_before:  # and since taken out
            spec = PathFinder.find_spec(name, path)
            if spec and spec.origin and self._was_edited(name, spec.origin):
                self._start_edition(name, spec.origin)
        else:
            self._loaded_at[name] = time()
        return None

    def _before_cell(self, _info: object = None) -> None:
        """IPython's autoreload patches the functions of an edited module, without any import."""
        if "IPython.extensions.autoreload" not in sys.modules:
            return
        for name, module in sys.modules.copy().items():
            # Not `getattr`, which would wake a lazy module.
            file = isinstance(module, ModuleType) and _vars_of(module, "__dict__").get("__file__")
            if file and not _is_installed(file) and self._was_edited(name, file):
                self._start_edition(name, file)

    def _was_edited(self, name: str, file: str) -> bool:
        try:
            changed_at = os.stat(file).st_ctime
        except OSError:
            return False
        return changed_at > self._loaded_at.get(name, self._started_at) - _CLOCK_SLACK_S

    def _start_edition(self, name: str, file: str) -> None:
        from shoal.worker.editions import sources_by_edition

        if (scope := session.scope) is None or name in ("__main__", "__mp_main__"):
            return
        self._loaded_at[name] = time()
        sources = dict(sources_by_edition.get(scope.edition, {}))
        # Workers may have been given another version of an installed package.
        if file.endswith(".py") and not _is_installed(file):
            try:
                with open(file, "rb") as stream:
                    source = stream.read()
                compile(source, file, "exec", dont_inherit=True)
            except (OSError, SyntaxError, ValueError):  # the reload fails too, and says why
                return
            sources[name] = file, source
        sources_by_edition[edition := next(_numbers)] = sources
        session.scope = replace(scope, edition=edition)


_vars_of = object.__getattribute__


def _is_installed(file: str) -> bool:
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))
    return in_packages or file.startswith(os.path.dirname(os.__file__) + os.sep)
