"""Making `import ray` find Shoal in this process.

`ray` is a module of its own, since it has Ray's version and Ray's private packages. Below it,
`sys.modules["ray.X"]` is the very module `shoal.X`, so nothing is loaded twice.

Every worker of a job that uses the alias runs `install_alias`, so this imports nothing heavy.
"""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

import shoal
from shoal.compat import error_names, names
from shoal.model.version import RAY_VERSION
from shoal.worker.session import session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any


def install_alias() -> None:
    """Call it before `init`, and before anything imports `ray`. Calling it again does nothing."""
    ray = sys.modules.get("ray")
    if ray is not None and not getattr(ray, "__shoal_alias__", False):
        raise RuntimeError(f"The alias cannot be installed: `ray` is already imported, as {ray}.")
    if _FINDER in sys.meta_path and ray is not None:
        return
    if ray is None:  # otherwise it is the package that `python -m shoal.compat` wrote
        if session.backend is not None and not session.backend.job.ray_alias:
            import warnings

            warnings.warn("Call install_alias() before init(), or workers lack it.", stacklevel=2)
        ray = sys.modules["ray"] = ModuleType("ray")
        ray.__spec__ = ModuleSpec("ray", None, origin=__file__, is_package=True)
    vars(ray).update(
        __shoal_alias__=True,
        __version__=RAY_VERSION,
        __doc__=shoal.__doc__,
        __file__=getattr(ray, "__file__", __file__),
        __package__="ray",
        __path__=[],
        __all__=shoal.__all__,
        __getattr__=_find_attribute,
        __dir__=shoal.__dir__,
    )
    sys.meta_path.insert(0, _FINDER)
    if error_names.HOME in sys.modules:
        error_names.rename()


def _find_attribute(name: str) -> object:
    if name.startswith("__"):
        raise AttributeError(f"module 'ray' has no attribute {name!r}")
    if name in names.FALSE_FRIENDS:
        raise AttributeError(names.explain_missing(f"ray.{name}"))
    value = getattr(shoal, names.OLD_NAMES.get(name, name), None) if name[0] != "_" else None
    if value is None:
        value = _import_child("ray", name)
    setattr(sys.modules["ray"], name, value)
    return value


def _import_child(package: str, name: str) -> ModuleType:
    child = f"{package}.{name}"
    if child not in sys.modules and (name.startswith("__") or _loader_for(child) is None):
        raise AttributeError(names.explain_missing(child))
    return import_module(child)


def _loader_for(name: str) -> _Loader | None:
    if name in names.PACKAGES:
        return _Loader(_fill_package)
    if names.is_stand_in(name):
        from shoal.compat.stand_ins import fill_module

        return _Loader(fill_module)
    if name in names.MODULES or _shoal_has(names.target_of(name)):
        return _Loader(_swap_for_target)
    return None


def _shoal_has(name: str) -> bool:
    if name in sys.modules:
        return True
    path = getattr(sys.modules.get(name.rpartition(".")[0]), "__path__", None)
    return path is not None and PathFinder.find_spec(name, path) is not None


def _fill_package(module: ModuleType) -> None:
    vars(module)["__getattr__"] = lambda name: _import_child(module.__name__, name)


def _swap_for_target(module: ModuleType) -> None:
    # The import system hands out what it finds in `sys.modules` once the loader is done.
    sys.modules[module.__name__] = import_module(names.target_of(module.__name__))


class _Loader:
    def __init__(self, exec_module: Callable[[ModuleType], None]) -> None:
        self.exec_module = exec_module

    def create_module(self, spec: ModuleSpec) -> None:
        return None


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == error_names.HOME:
            return _renaming_errors(PathFinder.find_spec(name, path))
        if not name.startswith("ray."):
            return None
        loader: Any = _loader_for(name)
        if loader is not None:
            return ModuleSpec(name, loader, is_package=True)
        # Libraries probe with `importlib.util.find_spec`, which must answer None and not raise.
        if sys._getframe(2).f_globals.get("__name__") == "importlib.util":
            return None
        # With the missing module as its `name`, `from ray import tune` would drop the message.
        raise ModuleNotFoundError(names.explain_missing(name), name="ray")


def _renaming_errors(spec: Any) -> ModuleSpec | None:
    """The errors are renamed when they load, which `import ray` is too early for."""
    if spec is None:
        return None
    source = spec.loader

    def load(module: ModuleType) -> None:
        module.__loader__ = spec.loader = source
        source.exec_module(module)
        error_names.rename()

    spec.loader = _Loader(load)
    return spec  # type: ignore[no-any-return]


_FINDER = _Finder()
