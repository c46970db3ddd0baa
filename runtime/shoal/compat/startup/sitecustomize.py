"""Part of shoal.compat: in a Python that starts with this folder on its path, `ray` is Shoal.

A `ray` package in the folder would not be enough. `multiprocessing` replaces a child's path with
its parent's, and metadata beside the package would make pip skip Ray's wheel as already installed.

Python runs only the first `sitecustomize` that it finds, so this one goes on to run the next.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from importlib.metadata import Distribution, DistributionFinder
    from types import ModuleType
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


def _has_shoal() -> bool:
    """A subprocess may be another environment's Python."""
    from importlib.util import find_spec

    return find_spec("shoal") is not None


class _Alias:
    """Loads nothing of Shoal until it is asked for Ray."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "ray" or not _has_shoal():
            return None
        loader: Any = self
        written = PathFinder.find_spec(name, [_HERE])
        return written or ModuleSpec(name, loader, origin=__file__, is_package=True)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from shoal.compat import install_alias

        vars(module)["__shoal_alias__"] = True
        install_alias()

    def find_distributions(self, context: DistributionFinder.Context) -> Iterable[Distribution]:
        if context.name != "ray" or not _has_shoal():
            return ()
        from shoal.compat.metadata import find_distributions

        return find_distributions(context)


def _run_next() -> None:
    folders = list(map(os.path.abspath, sys.path))
    later = [each for each in folders[folders.index(_HERE) :] if each != _HERE]
    if (spec := PathFinder.find_spec(__name__, later)) and spec.loader:
        from importlib.util import module_from_spec

        module = sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Alias())
    _run_next()
