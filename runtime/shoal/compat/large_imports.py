"""Pausing the cycle collector while a library, or a large package that goes with it, is imported.

Such an import makes several hundred thousand objects and hardly any garbage. The collector would
walk them again and again as they grow, for over a tenth of the import's time.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_LARGE = frozenset(["pandas", "sklearn", "torch", "torch._dynamo"])


@contextmanager
def collector_paused() -> Iterator[None]:
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # what another has frozen must stay so
            gc.freeze()
            gc.unfreeze()  # all is now in the oldest generation, without having been walked
        gc.enable()


def pause_for_large_packages() -> None:
    """From now on. It comes just before the usual finder, so other hooks keep their turn."""
    if _Finder not in sys.meta_path and PathFinder in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in _LARGE else None
        if spec is not None and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        with collector_paused():
            super().exec_module(module)
