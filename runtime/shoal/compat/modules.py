"""Making each module under `ray`, as `names.py` says."""

from __future__ import annotations

import sys
from functools import cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from shoal.compat import wheel
from shoal.compat.names import ALWAYS_IMPORTABLE, ORIGINS, WITHOUT_LIBRARY
from shoal.compat.sources import Absent, Library, Own, Source, Wheel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

_NOTHING = object()


class Loader:
    def __init__(self, exec_module: Callable[[ModuleType], None]) -> None:
        self.exec_module = exec_module

    def create_module(self, spec: ModuleSpec) -> None:
        return None


def around_loading(spec: Any, run: Callable[[Callable[[], None]], None]) -> ModuleSpec:
    """`run` is handed the step that loads the module."""
    source = spec.loader

    def load(module: ModuleType) -> None:
        module.__loader__ = spec.loader = source
        run(partial(source.exec_module, module))

    spec.loader = Loader(load)
    return spec  # type: ignore[no-any-return]


def spec_for(name: str) -> ModuleSpec | None:
    listed, source = _entry_for(name)
    if isinstance(source, Wheel):
        return _wheel_spec(name, listed, source)
    if source is not None:
        return _made_from(name, ORIGINS[name])
    if _shoal_has(f"shoal{name[3:]}"):
        return _made_from(name, [Own(name[4:])])
    return _made_from(name, []) if _holds_any(name, ORIGINS) else None


def explain_missing(name: str) -> str:
    source = _entry_for(name)[1]
    reason = _obstacle(source) if isinstance(source, Wheel) else None
    return f"Shoal has no {name}. {reason or 'Here `ray` is Shoal, and this is not part of it.'}"


def is_in_wheel_s_package(name: str) -> bool:
    """Whether it is below a package that has been loaded from the wheel."""
    listed, source = _entry_for(name)
    loaded = getattr(sys.modules.get(listed), "__path__", None)  # empty for a stand-in
    return listed != name and isinstance(source, Wheel) and bool(loaded)


def _entry_for(name: str) -> tuple[str, Source | None]:
    """The module's own entry, or that of the wheel's package that holds it."""
    listed = name
    while listed and listed not in ORIGINS:
        listed = listed.rpartition(".")[0]
    source = ORIGINS[listed][0]
    return listed, source if listed == name or isinstance(source, Wheel) else None


def _obstacle(source: Wheel) -> str | None:
    return wheel.obstacle(source if isinstance(source, Library) else None)


def _wheel_spec(name: str, listed: str, source: Wheel) -> ModuleSpec | None:
    if is_in_wheel_s_package(name):
        return wheel.spec_of(name)
    if (reason := _obstacle(source)) is None:
        spec = wheel.spec_of(name)
        if name == listed and isinstance(source, Library):
            from shoal.compat.preparation import load_library

            return around_loading(spec, partial(load_library, name))
        return spec
    if name in WITHOUT_LIBRARY:
        return _made_from(name, [WITHOUT_LIBRARY[name]])
    if listed in ALWAYS_IMPORTABLE:
        return _made_from(name, [Absent(reason)])
    return _made_from(name, []) if _holds_any(name, WITHOUT_LIBRARY) else None


def _holds_any(package: str, names: Iterable[str]) -> bool:
    prefix = f"{package}."
    return any(name.startswith(prefix) for name in names)


def _shoal_has(name: str) -> bool:
    if name in sys.modules:
        return True
    path = getattr(sys.modules.get(name.rpartition(".")[0]), "__path__", None)
    return path is not None and PathFinder.find_spec(name, path) is not None


def _made_from(name: str, sources: list[Source]) -> ModuleSpec:
    loader: Any = Loader(partial(_fill, name, sources))
    return ModuleSpec(name, loader, is_package=True)


def _fill(name: str, sources: list[Source], module: ModuleType) -> None:
    if sources and isinstance(first := sources[0], Own):
        # The import system hands out what it finds in `sys.modules` once the loader is done.
        module = sys.modules[name] = import_module(first.module)
        sources = sources[1:]
        if _holds_any(name, ORIGINS):
            vars(module).setdefault("__path__", [])
        elif not sources:
            return
    earlier = getattr(module, "__getattr__", None)

    def find(attribute: str) -> object:
        if earlier is not None:
            try:
                value = earlier(attribute)
            except AttributeError:
                pass
            else:
                child = f"{name}.{attribute}"  # which may have more names than Shoal's own
                is_listed = isinstance(value, ModuleType) and _is_listed(child)
                return import_module(child) if is_listed else value
        value = vars(module)[attribute] = find_attribute(name, sources, attribute)
        return value

    vars(module)["__getattr__"] = find


def find_attribute(module: str, sources: list[Source], name: str) -> object:
    """A name from one of `sources`, or else a module that is listed below `module`."""
    child = f"{module}.{name}"
    for source in sources:
        if source.covers(name) and (value := _take(source, module, name)) is not _NOTHING:
            return value
    if child in sys.modules or _is_listed(child):
        return import_module(child)
    raise AttributeError(explain_missing(child))


def _is_listed(name: str) -> bool:
    listed = name in ORIGINS or name in WITHOUT_LIBRARY
    holds = _holds_any(name, ORIGINS) or _holds_any(name, WITHOUT_LIBRARY)
    return (listed or holds) and spec_for(name) is not None


def _take(source: Source, module: str, name: str) -> object:
    if isinstance(source, Own):
        return getattr(import_module(source.module), name, _NOTHING)
    if isinstance(source, Absent):
        from shoal.compat.stand_ins import stand_in

        return stand_in(module, name, source.reason)
    return _NOTHING if wheel.obstacle() else getattr(_wheel_s_twin(module), name, _NOTHING)


@cache
def _wheel_s_twin(name: str) -> ModuleType:
    """The wheel's module of a name that Shoal's has in `sys.modules`."""
    from importlib.util import module_from_spec

    spec: Any = wheel.spec_of(name)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
