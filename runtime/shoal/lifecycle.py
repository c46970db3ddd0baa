"""`init` and `shutdown`. Heavy imports wait until the node has been told to start."""

from __future__ import annotations

import _thread
import os

from shoal.launch.addresses import address_from_environment
from shoal.launch.private_dirs import runtime_dir
from shoal.launch.spawn import NodeProcess
from shoal.worker.session import session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from shoal.connecting.early_node import EarlyNode
    from shoal.connecting.reloading import ReloadWatch
    from shoal.connection import Context
    from shoal.job_config import JobConfig, LoggingConfig
    from shoal.worker.backend import Backend
    from shoal.worker.session import Tracer

# Options that describe a new node, under the names that `NodeOptions` has for them.
_NODE_OPTIONS = {
    "_memory": "memory",
    "_node_ip_address": "node_ip_address",
    "_node_name": "node_name",
    "_temp_dir": "temp_dir",
    "_metrics_export_port": "metrics_export_port",
    "_system_config": "system_config",
    "object_spilling_directory": "object_spilling_directory",
}
# These change only what Ray itself logs, or tune parts that Shoal does not have.
_NO_EFFECT = frozenset(
    [
        "logging_format",
        "_plasma_directory",
        "_redis_password",
        "_redis_max_memory",
        "_driver_object_store_memory",
        "_skip_env_hook",
    ]
)

# Work of the layers above, for the time in which `init` would only wait for its node.
while_starting: list[Callable[[], object]] = []

_lock = _thread.RLock()
_embedded: NodeProcess | None = None
_context: Context | None = None
_reloads: ReloadWatch | None = None
_early: EarlyNode | None = None
_may_start_early = True


def init(
    address: str | None = None,
    *,
    num_cpus: float | None = None,
    num_gpus: int | None = None,
    resources: dict[str, float] | None = None,
    labels: dict[str, str] | None = None,
    object_store_memory: float | None = None,
    ignore_reinit_error: bool = False,
    include_dashboard: bool | None = None,
    dashboard_host: str = "127.0.0.1",
    dashboard_port: int | None = None,
    log_to_driver: bool | None = None,
    namespace: str | None = None,
    runtime_env: dict[str, Any] | None = None,
    configure_logging: bool = True,
    logging_level: int | str = "info",
    logging_config: LoggingConfig | dict[str, Any] | None = None,
    job_config: JobConfig | None = None,
    **options: Any,
) -> Context:
    """Connect to a cluster, or start one that lasts as long as this program.

    `address` is "local" for a new cluster, "auto" for one on this machine, HOST:PORT for the head
    of one that has a node on this machine, or shoal://HOST:PORT to connect from anywhere. Without
    it: SHOAL_ADDRESS, then a cluster that `shoal start` began here, then a new one.
    """
    global _embedded, _context, _reloads
    hook = options.pop("_tracing_startup_hook", None)
    node = _node_options(options)
    sizes = {
        "num_cpus": num_cpus,
        "num_gpus": num_gpus,
        "resources": resources,
        "labels": labels,
        "object_store_memory": object_store_memory,
    }
    node.update({name: value for name, value in sizes.items() if value is not None})
    with _lock:
        if session.backend is not None:
            if not ignore_reinit_error:
                raise RuntimeError(
                    "shoal.init() has been called already. Call shoal.shutdown() first, or pass "
                    "ignore_reinit_error=True."
                )
            from shoal.connection import describe

            return _context or describe(session.backend, shutdown)
        address, tracing = _choose_address(address), _start_tracing(hook)
        process = None
        if address == "local":
            if include_dashboard is not False:
                node.update(dashboard_host=dashboard_host, dashboard_port=dashboard_port or 0)
            token = os.environ.get("SHOAL_TOKEN", "")
            node_options = {**node, "started_by": "init", "token": token}
            process = _start_node(node_options, is_plain=not (runtime_env or job_config))
        forgo_early_start()
        try:
            from shoal.connecting.connect import connect
            from shoal.connecting.job_options import JobOptions
            from shoal.connection import describe

            for work in while_starting:
                work()
            job = JobOptions(namespace, runtime_env, log_to_driver is not False)
            job.quiet = configure_logging and _hides_warnings(logging_level)
            if job_config is not None:
                job.take_config(job_config)
            job.take_logging(logging_config, job_config)
            backend, dashboard_url = connect(address, process, node, job)
            _context = describe(backend, shutdown, dashboard_url)
        except BaseException:
            if process is not None:
                process.stop()
            raise
        from shoal.connecting.reloading import ReloadWatch

        _embedded, _reloads, session.tracing = process, ReloadWatch(), tracing
        _reloads.start()
        for hook in session.after_init:
            hook()
        return _context


def _start_tracing(hook: object) -> Tracer | None:
    switch = os.environ.get("SHOAL_TRACING", "")
    if hook is None and switch.lower() in ("", "0", "false"):
        return None
    from shoal.worker.tracing.starting import in_driver

    return in_driver(switch, hook)


def start_early() -> None:
    """Only once, and if `init` looks set to start a cluster. `preload` then gives it work."""
    global _early, _may_start_early
    if _may_start_early and session.backend is None:
        from shoal.connecting.early_node import start_if_promising

        # Never waited for: this thread is importing, and `init` in another may need that import.
        if _lock.acquire(blocking=False):
            try:
                if _may_start_early and _will_be_local():
                    _early = start_if_promising()
                _may_start_early = False
            finally:
                _lock.release()


def _will_be_local() -> bool:
    try:
        return _choose_address(None) == "local"
    except OSError:  # `init` will meet it again, and say so
        return False


def preload(modules: list[str]) -> None:
    """Workers will want these."""
    if (early := _early) is not None:
        early.preload(modules)


def forgo_early_start() -> None:
    global _early, _may_start_early
    early, _early, _may_start_early = _early, None, False
    if early is not None:
        early.end()


def _start_node(options: dict[str, Any], is_plain: bool) -> NodeProcess:
    global _early
    if (early := _early) is not None and is_plain:  # a job's options could change any import
        _early = None
        if process := early.start(options):
            return process
    return NodeProcess(options)


def _hides_warnings(level: int | str) -> bool:
    return level >= 40 if isinstance(level, int) else level.lower() in ("error", "critical")


def _node_options(options: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    node = {_NODE_OPTIONS[name]: given.pop(name) for name in _NODE_OPTIONS if name in given}
    for name in ("_enable_object_reconstruction", "enable_object_reconstruction"):
        if given.pop(name, False):
            node["system_config"] = {
                "lineage_pinning_enabled": True,
                **node.get("system_config", {}),
            }
    for name, value in given.items():
        if name in _NO_EFFECT:
            import warnings

            warnings.warn(f"The option {name} has no effect in Shoal.", stacklevel=3)
        elif name in ("local_mode", "enable_resource_isolation"):
            if value:
                raise ValueError(f"Shoal does not support the option {name}.")
        else:
            raise TypeError(f"init() got an unexpected keyword argument {name!r}")
    return node


def _choose_address(address: str | None) -> str:
    if address is not None and not isinstance(address, str):
        raise TypeError(f"address must be a string, not {type(address).__name__}.")
    if address in (None, "", "auto"):
        address = address_from_environment() or address
    if address:
        return address
    if any(name.startswith("node-cli-") for name in os.listdir(runtime_dir())):
        from shoal.launch.registry import running_nodes

        if any(node.started_by == "cli" for node in running_nodes()):
            return "auto"
    return "local"


def shutdown(_exiting_interpreter: bool = False) -> None:
    """Disconnect, and end the cluster if `init` started it. It is safe to call at any time."""
    global _embedded, _context, _reloads
    with _lock:
        backend = session.backend
        if backend is None or backend.execution.is_worker:
            return
        process, _embedded, _context = _embedded, None, None
        session.backend = session.scope = None
        if _reloads is not None:
            _reloads.stop()
            _reloads = None
        tracing, session.tracing = session.tracing, None
        try:
            try:
                if tracing is not None:
                    from shoal.worker.tracing.starting import finish

                    finish(tracing, backend, ends_cluster=process is not None)
            finally:
                backend.close()
        finally:
            if process is not None:
                process.stop()


def is_initialized() -> bool:
    return session.backend is not None


def connected() -> Backend:
    """The connection, made on first use."""
    if session.backend is None:
        if os.environ.get("RAY_ENABLE_AUTO_CONNECT") == "0":
            raise RuntimeError("Call shoal.init() first: RAY_ENABLE_AUTO_CONNECT is 0.")
        init(ignore_reinit_error=True)
    assert session.backend is not None
    return session.backend
