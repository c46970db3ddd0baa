"""Tasks, actors and objects for Python, with Ray's core API: `import shoal as ray`."""

import atexit as _atexit
import sys as _sys

from shoal.model.version import VERSION as __version__  # noqa: F401

TYPE_CHECKING = False
if TYPE_CHECKING:
    from shoal import actor as actor
    from shoal import exceptions as exceptions
    from shoal import util as util
    from shoal.actor import method as method
    from shoal.api import cancel as cancel
    from shoal.api import get as get
    from shoal.api import get_actor as get_actor
    from shoal.api import kill as kill
    from shoal.api import put as put
    from shoal.api import remote as remote
    from shoal.api import wait as wait
    from shoal.cluster_info import available_resources as available_resources
    from shoal.cluster_info import cluster_resources as cluster_resources
    from shoal.cluster_info import explain as explain
    from shoal.cluster_info import nodes as nodes
    from shoal.job_config import LoggingConfig as LoggingConfig
    from shoal.lifecycle import init as init
    from shoal.lifecycle import is_initialized as is_initialized
    from shoal.lifecycle import shutdown as shutdown
    from shoal.model.ids import ActorID as ActorID
    from shoal.model.ids import JobID as JobID
    from shoal.model.ids import NodeID as NodeID
    from shoal.model.ids import PlacementGroupID as PlacementGroupID
    from shoal.model.ids import TaskID as TaskID
    from shoal.model.ids import WorkerID as WorkerID
    from shoal.runtime_context import get_gpu_ids as get_gpu_ids
    from shoal.runtime_context import get_runtime_context as get_runtime_context
    from shoal.util.tracing import timeline as timeline
    from shoal.worker.generator import DynamicObjectRefGenerator as DynamicObjectRefGenerator
    from shoal.worker.generator import ObjectRefGenerator as ObjectRefGenerator
    from shoal.worker.object_ref import ObjectRef as ObjectRef

# Names are imported on first use, so that `init` can start its node before anything else loads.
_NAMES = {
    "actor": "method",
    "api": "cancel get get_actor kill put remote wait",
    "cluster_info": "available_resources cluster_resources explain nodes",
    "job_config": "LoggingConfig",
    "lifecycle": "init is_initialized shutdown",
    "model.ids": "ActorID JobID NodeID PlacementGroupID TaskID WorkerID",
    "runtime_context": "get_gpu_ids get_runtime_context",
    "util.tracing": "timeline",
    "worker.generator": "DynamicObjectRefGenerator ObjectRefGenerator",
    "worker.object_ref": "ObjectRef",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
_MODULES = (
    "actor", "autoscaler", "cluster_utils", "dag", "exceptions", "experimental", "internal",
    "job_config", "job_submission", "remote_function", "runtime_context", "runtime_env", "util",
)  # fmt: skip

__all__ = sorted(_HOMES)


@_atexit.register
def _shut_down_at_exit() -> None:
    """Last in, first out: a hook that the program adds after its imports still has its cluster."""
    if lifecycle := _sys.modules.get("shoal.lifecycle"):
        lifecycle.shutdown()
        for name in _NAMES["lifecycle"].split():  # for destructors, which can import nothing
            __getattr__(name)


def __getattr__(name: str) -> object:
    if name not in _HOMES and name not in _MODULES:
        raise AttributeError(f"module 'shoal' has no attribute {name!r}")
    module = f"shoal.{_HOMES.get(name, name)}"
    __import__(module)
    value = getattr(_sys.modules[module], name) if name in _HOMES else _sys.modules[module]
    if name == "init":  # the calls come next, so they load while the node starts
        _sys.modules[module].while_starting.append(lambda: __getattr__("remote"))
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
