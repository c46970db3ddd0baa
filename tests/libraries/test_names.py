"""Shoal has each name of Ray's core that the libraries use, or says here why it does not."""

import functools
import importlib
import re
from pathlib import Path

import ray.serve  # noqa: F401  # the wheel's helpers expect that a library has been loaded

from core_names import names_in
from shoal.compat import library_actors, wheel
from shoal.compat.names import ORIGINS
from shoal.compat.sources import Library, Wheel

LIBRARIES = [name for name, (first, *_) in ORIGINS.items() if isinstance(first, Library)]
FROM_WHEEL = [name for name, (first, *_) in ORIGINS.items() if isinstance(first, Wheel)]
# No program runs these. Ray LLM is a library of its own, which is not supported.
NOT_RUN = {"tests", "examples", "benchmarks", "conftest", "test_utils", "llm", "generated"}

# Names that can be imported but not used have their reasons in `names`. These cannot be imported.
LACKING = {
    "ray._private.authentication.authentication_utils.is_metrics_auth_skipped": "for Ray's tokens",
    "ray._private.test_utils": "for Ray's release tests",
    "ray._private.thirdparty.tabulate.version": "the wheel lacks it too, and does without",
    "ray._private.worker.blocking_get_inside_async_warned": "only set, to silence a warning",
    "ray.actor._actor_launch_hook": "only set; `compat/private/launch_hooks.py` reads it",
    "ray.autoscaler._private.commands": "for Ray's tests, which kill a cloud's machines",
    "ray.remote_function._task_launch_hook": "only set; `compat/private/launch_hooks.py` reads it",
    "ray.util.pdb._post_mortem": "called only when Ray's debugger is on",
    "ray.util.spark": "Ray on Spark",
    "ray._private.worker.global_worker._filter_logs_by_job": "only set; a driver sees its own job",
}


def is_below(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def files_of(module):
    path = Path(wheel.path_of(*module.split(".")))
    return sorted(path.rglob("*.py")) if path.is_dir() else [path.with_suffix(".py")]


@functools.cache
def used_names():
    """Each name outside the libraries, and a file that uses it."""
    used = {}
    for module in FROM_WHEEL:
        for file in files_of(module):
            relative = file.relative_to(wheel.path_of())
            if NOT_RUN.isdisjoint(relative.with_suffix("").parts):
                for name in names_in(file.read_bytes(), ".".join(relative.parent.parts)):
                    if not is_below(name, LIBRARIES):
                        used.setdefault(name, str(relative))
    return used


def exists(name):
    parts = name.split(".")
    for length in range(len(parts), 0, -1):
        try:
            functools.reduce(
                getattr, parts[length:], importlib.import_module(".".join(parts[:length]))
            )
        except (ImportError, AttributeError):
            continue
        return True
    return False


def test_shoal_has_every_core_name_that_the_libraries_use(local):
    used = used_names()
    assert {"ray.get", "ray._private.worker._global_node.get_session_dir_path"} <= used.keys()
    lacking = [
        f"{name}, in {file}"
        for name, file in sorted(used.items())
        if not is_below(name, LACKING) and not exists(name)
    ]
    assert not lacking, "\n".join(lacking)


def test_each_name_that_is_excused_is_still_used():
    assert [name for name in LACKING if not any(is_below(n, [name]) for n in used_names())] == []


def test_each_actor_class_that_shoal_treats_apart_is_in_the_wheel():
    for path in library_actors.AFRESH | library_actors.SHARED:
        module, _, name = path.rpartition(".")
        source = Path(wheel.path_of(*module.split(".")) + ".py").read_text()
        assert re.search(rf"^class {name}\b", source, re.MULTILINE), path


def test_names_are_found_inside_functions_and_behind_other_names():
    source = """
def later():
    from .. import actor as a
    return worker.mode, a.Handle.x, ray.get(f().y), other.z
if TYPE_CHECKING:
    import ray.typed
import ray._private.worker as worker, ray, other
"""
    assert names_in(source, "ray.data") == {
        "ray", "ray.get", "ray.actor", "ray.actor.Handle.x", "ray._private.worker",
        "ray._private.worker.mode",
    }  # fmt: skip
