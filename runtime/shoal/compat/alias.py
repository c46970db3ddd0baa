"""Making `import ray` find Shoal in this process.

`ray` is a module of its own, since it has Ray's version and Ray's private packages. Below it,
`sys.modules["ray.X"]` is the very module `shoal.X`, so nothing is loaded twice. `names` lists the
modules that come from elsewhere.

Every worker of a job that uses the alias runs `install_alias`, so this imports nothing heavy.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

import shoal
from shoal.compat import error_names, modules
from shoal.compat.names import ORIGINS
from shoal.model.version import RAY_VERSION
from shoal.worker.session import session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, MutableMapping, Sequence
    from importlib.metadata import Distribution, DistributionFinder

# On PYTHONPATH, it gives the alias to the Pythons that this process starts.
STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")

_OLD_NAMES = {"ObjectID": "ObjectRef"}
# Ray's name for something that Shoal lacks, and Shoal's for something else.
_FALSE_FRIENDS = ("client",)


def install_alias() -> None:
    """Call it before `init`, and before anything imports `ray`. Calling it again does nothing."""
    ray = sys.modules.get("ray")
    if ray is not None and not getattr(ray, "__shoal_alias__", False):
        raise RuntimeError(f"The alias cannot be installed: `ray` is already imported, as {ray}.")
    if _FINDER in sys.meta_path and ray is not None:
        return
    if ray is None:  # otherwise it came through this process's path
        if session.backend is not None and not session.backend.job.ray_alias:
            import warnings

            warnings.warn("Call install_alias() before init(), or workers lack it.", stacklevel=2)
        ray = sys.modules["ray"] = ModuleType("ray")
        ray.__spec__ = ModuleSpec("ray", None, origin=__file__, is_package=True)
        pass_on_alias(os.environb)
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


def pass_on_alias(variables: MutableMapping[bytes, bytes]) -> None:
    """Give the alias to each Python that is started with these variables."""
    first = os.fsencode(STARTUP_FOLDER)
    others = variables.get(b"PYTHONPATH")
    folders = [first, *others.split(b":")] if others else [first]
    variables[b"PYTHONPATH"] = b":".join(dict.fromkeys(folders))


def _find_attribute(name: str) -> object:
    if name in _FALSE_FRIENDS:
        raise AttributeError(modules.explain_missing(f"ray.{name}"))
    child = f"ray.{name}"
    value = None
    if name[0] != "_" and child not in ORIGINS:
        value = getattr(shoal, _OLD_NAMES.get(name, name), None)
    if value is None or isinstance(value, ModuleType):
        if not name.startswith("__") and modules.spec_for(child) is not None:
            value = import_module(child)
        else:
            value = modules.find_attribute("ray", ORIGINS["ray"], name)
    setattr(sys.modules["ray"], name, value)
    return value


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == error_names.HOME and (spec := PathFinder.find_spec(name, path)):
            return modules.around_loading(spec, _rename_errors)
        if not name.startswith("ray."):
            return None
        if (spec := modules.spec_for(name)) is not None or modules.is_in_wheel_s_package(name):
            return spec
        # Libraries probe with `importlib.util.find_spec`, which must answer None and not raise.
        if sys._getframe(2).f_globals.get("__name__") == "importlib.util":
            return None
        # With the missing module as its `name`, `from ray import tune` would drop the message.
        raise ModuleNotFoundError(modules.explain_missing(name), name="ray")

    def find_distributions(self, context: DistributionFinder.Context) -> Iterable[Distribution]:
        from shoal.compat.metadata import find_distributions

        return find_distributions(context)


def _rename_errors(load: Callable[[], None]) -> None:
    """The errors are renamed when they load, which `import ray` is too early for."""
    load()
    error_names.rename()


_FINDER = _Finder()
