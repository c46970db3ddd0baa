"""Placement groups, custom serializers, pools and other tools on top of the core API."""

import sys as _sys
from types import ModuleType as _ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from shoal.util.actor_pool import ActorPool as ActorPool
    from shoal.util.annotations import PublicAPI as PublicAPI
    from shoal.util.check_serialize import inspect_serializability as inspect_serializability
    from shoal.util.completion import as_completed as as_completed
    from shoal.util.completion import map_unordered as map_unordered
    from shoal.util.debug import disable_log_once_globally as disable_log_once_globally
    from shoal.util.debug import enable_periodic_logging as enable_periodic_logging
    from shoal.util.debug import log_once as log_once
    from shoal.util.executor import Executor as Executor
    from shoal.util.lookups import get_node_ip_address as get_node_ip_address
    from shoal.util.lookups import list_named_actors as list_named_actors
    from shoal.util.placement_group import (
        get_current_placement_group as get_current_placement_group,
    )
    from shoal.util.placement_group import get_placement_group as get_placement_group
    from shoal.util.placement_group import placement_group as placement_group
    from shoal.util.placement_group import placement_group_table as placement_group_table
    from shoal.util.placement_group import remove_placement_group as remove_placement_group
    from shoal.util.serialization import deregister_serializer as deregister_serializer
    from shoal.util.serialization import register_serializer as register_serializer

# Names and submodules are imported on first use.
_NAMES = {
    "actor_pool": "ActorPool",
    "annotations": "PublicAPI",
    "check_serialize": "inspect_serializability",
    "completion": "as_completed map_unordered",
    "debug": "disable_log_once_globally enable_periodic_logging log_once",
    "executor": "Executor",
    "lookups": "get_node_ip_address list_named_actors",
    "placement_group": "get_current_placement_group get_placement_group placement_group "
    "placement_group_table remove_placement_group",
    "serialization": "deregister_serializer register_serializer",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}

__all__ = sorted(_HOMES)


class _Package(_ModuleType):
    def __getattr__(self, name: str) -> object:
        module = f"{__name__}.{_HOMES.get(name, name)}"
        if not name.startswith("_") and name.isidentifier():
            try:
                __import__(module)
            except ModuleNotFoundError as error:
                if error.name != module:
                    raise
            else:
                found = _sys.modules[module]
                value = globals()[name] = getattr(found, name) if name in _HOMES else found
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __setattr__(self, name: str, value: object) -> None:
        # Importing the module `placement_group` must not hide the function of that name.
        if not (name in _HOMES and isinstance(value, _ModuleType)):
            super().__setattr__(name, value)

    def __reduce__(self) -> tuple[object, ...]:
        # cloudpickle takes only plain modules by name.
        import importlib

        return importlib.import_module, (__name__,)

    def __dir__(self) -> list[str]:
        return sorted({*globals(), *_HOMES})


_sys.modules[__name__].__class__ = _Package
