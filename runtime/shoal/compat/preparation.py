"""What Ray's core does for its libraries in every process, done here only where one is loaded."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec

from shoal.compat import library_actors, preloading, wheel
from shoal.compat.large_imports import collector_paused, pause_for_large_packages
from shoal.worker.session import session


class _Bundled:
    """The wheel holds a copy of colorama, for where none is installed."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "colorama":
            return None
        return PathFinder.find_spec(name, [wheel.path_of("ray", "thirdparty_files")])


def load_library(name: str, load: Callable[[], None]) -> None:
    preloading.on_loading(name)
    pause_for_large_packages()
    with collector_paused():
        _prepare(name)
        load()


def _prepare(name: str) -> None:
    if _Bundled not in sys.meta_path:
        sys.meta_path.append(_Bundled)
    import_module("ray._private.log").generate_logging_config()
    if structured_logs := sys.modules.get("shoal.worker.structured_logs"):
        structured_logs.take_libraries_logs()
    session.adapt_actor = library_actors.adapt
    if name == "ray.train":  # Tune's trials run in a session of Train's
        from shoal.compat.private.launch_hooks import call_launch_hook

        session.check_grouped = call_launch_hook
    elif name == "ray.serve":
        _prepare_serve()


def _prepare_serve() -> None:
    from shoal.compat.private.serializing import SerializationContext

    context = SerializationContext()
    import_module("ray._common.pydantic_compat").register_pydantic_serializers(context)
    import_module("ray.util.serialization_addons").register_starlette_serializer(context)
    session.prepare_asyncio = _use_uvloop
    session.keeps_found = _is_replica_s_proxy


def _is_replica_s_proxy(name: str) -> bool:
    """A replica looks it up for each HTTP request, which must not wait for the head."""
    actor = session.backend.execution.actor if session.backend else None
    is_replica = actor is not None and actor.class_name.startswith("ServeReplica")
    return is_replica and name.startswith("SERVE_PROXY_ACTOR")


def _use_uvloop() -> None:
    """As in Ray's workers, for every loop that Serve makes. Its proxy is much quicker so."""
    if import_module("ray._common.utils").env_bool("RAY_USE_UVLOOP", True) and find_spec("uvloop"):
        import asyncio

        asyncio.set_event_loop_policy(import_module("uvloop").EventLoopPolicy())
