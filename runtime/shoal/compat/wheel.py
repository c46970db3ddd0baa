"""Ray's wheel: finding it, and saying why something cannot be loaded from it."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from shoal.compat.sources import Library
from shoal.model.version import RAY_VERSION

# The libraries reach into the core's private parts, which change with each minor release.
SUPPORTED = RAY_VERSION.rpartition(".")[0]

_found: tuple[str, str] | None = None


def _find() -> tuple[str, str] | None:
    """The folder that holds `ray`, and its release. The alias's own `ray` has no such file."""
    global _found
    if _found is None:  # a failure is not kept: a worker's path grows with its runtime_env
        for folder in map(os.path.abspath, sys.path):
            if os.path.isfile(path := os.path.join(folder, "ray", "_version.py")):
                about = ModuleType("ray._version")
                SourceFileLoader(about.__name__, path).exec_module(about)
                _found = folder, about.version
                break
    return _found


def obstacle(library: Library | None = None) -> str | None:
    """Why the wheel, or this library of it, cannot be loaded, and what to do about it."""
    found = _find()
    if found is None:
        cause = "that is not installed"
        if sys.version_info < (3, 11):
            cause += ", and needs Python 3.11 or newer"
    elif not found[1].startswith(f"{SUPPORTED}."):
        cause = f"Ray {found[1]} is installed in {found[0]}, and Shoal supports Ray {SUPPORTED}"
    elif library and (lacking := [name for name in library.needs if not _is_installed(name)]):
        cause = f"needs {', '.join(lacking)} too"
    else:
        return None
    extra = library.extra if library else "libraries"
    return (
        f"{library.title if library else 'It'} comes from Ray's wheel, but {cause}. Run "
        f'`pip install ".[{extra}]"` in Shoal\'s source, on every node.'
    )


def _is_installed(package: str) -> bool:
    from importlib.util import find_spec

    if package in sys.modules:
        return sys.modules[package] is not None
    return find_spec(package) is not None


def path_of(*parts: str) -> str:
    found = _find()
    assert found is not None
    return os.path.join(found[0], *parts)


def spec_of(name: str) -> ModuleSpec | None:
    """Call it only where there is no `obstacle`."""
    folder = path_of(*name.split(".")[:-1])
    if os.path.isdir(package := path_of(*name.split("."))):
        # A namespace package would look for its parts through its parent, which is not the wheel's.
        if not os.path.isfile(os.path.join(package, "__init__.py")):
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [package]
            return spec
    return PathFinder.find_spec(name, [folder])
