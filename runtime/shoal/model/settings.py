"""A cluster's settings, and the limits that are not settings."""

import os
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

KIB = 2**10
MIB = 2**20
GIB = 2**30

MAX_FRAME_BYTES = GIB
MAX_INLINE_ARGS_BYTES = 100 * KIB
ALWAYS_INLINE_BYTES = 256  # a stored value's name is nearly as long
MAX_REFERENCE_ARGUMENTS = 1_000_000
MAX_ERROR_BYTES = MAX_FRAME_BYTES // 4
MAX_INLINE_CODE_BYTES = 10 * MAX_INLINE_ARGS_BYTES
# What the head may be asked to keep for one actor: its class, or a detached one's arguments.
MAX_ACTOR_BYTES = MAX_FRAME_BYTES // 4
MAX_KEY_VALUE_BYTES = 256 * MIB
MAX_NAME_CHARS = 4096
MAX_UNPROVEN_CONNECTIONS = 1024
MAX_UNPROVEN_THREADS = 128  # for a port that gives each connection a thread
MAX_UNPROVEN_CLIENTS = 256  # for the gRPC port, where each has large buffers
MAX_CLIENT_CONNECTIONS = 8192
MAX_METRICS_CONNECTIONS = 64
MAX_METRICS_REQUEST_BYTES = 16 * KIB
MAX_SUBMISSION_BYTES = 4 * MIB
MAX_ENTRYPOINT_BYTES = 127 * KIB  # Linux takes no longer argument
MAX_PACKAGE_BYTES = 500 * MIB
MAX_STORED_BYTES = 10 * GIB
MAX_STORED_PACKAGES = 1000
MAX_ARCHIVE_DEPTH = 100
HANDSHAKE_TIMEOUT_S = 10.0
# On the client port. Then gRPC greets, which tells a node that has come there of its mistake.
FIRST_BYTE_S = 2.0
IDLE_CONNECTION_S = 120.0
CONNECT_TIMEOUT_S = 5.0
ACTOR_EXIT_GRACE_S = 30.0  # an actor that is ending is killed after this long
ORPHAN_EXIT_GRACE_S = 10.0  # or after this, if it ends with its owner, its job or its node
WORKER_EXIT_GRACE_S = 5.0  # for a worker of tasks
SLOW_EXIT_S = 2.0  # callers wait no longer for the hooks of an actor that will not be back
DEFAULT_TASK_MAX_RETRIES = 3
DEFAULT_HEAD_PORT = 6379
DEFAULT_CLIENT_PORT = 10001
DEFAULT_DASHBOARD_PORT = 8265

_Count = Annotated[int, Meta(ge=0)]
_Positive = Annotated[int, Meta(gt=0)]
_Share = Annotated[float, Meta(ge=0, le=1)]


class Settings(Struct, frozen=True):
    """Set on the head, which hands them to every process. Names are Ray's where Ray has one."""

    # Share of a node that is filled before work goes to other nodes.
    scheduler_spread_threshold: _Share = 0.5
    # Keep work that needs no GPU off GPU nodes while other nodes have room.
    scheduler_avoid_gpu_nodes: bool = True
    # Ask for a worker on the node that holds most of a task's arguments.
    locality_aware_leasing_enabled: bool = True
    # How long a caller keeps an idle worker. With 0, each task is scheduled anew.
    worker_lease_timeout_milliseconds: _Count = 20
    # Fail work that no node can fit after this long. With 0, it waits for a node to be added.
    infeasible_timeout_ms: _Count = 0
    # Idle workers beyond one for each CPU end after this long.
    idle_worker_killing_time_threshold_ms: _Count = 1000

    # Results and `put` values larger than this go to the object store.
    max_direct_call_object_size: _Count = 100 * KIB
    # Past this total, one call's small arguments, or its small results, go there too.
    task_rpc_inlined_bytes_limit: Annotated[int, Meta(ge=0, le=MAX_FRAME_BYTES // 4)] = 10 * MIB
    # Write objects to disk when the store is full.
    automatic_object_spilling_enabled: bool = True
    # JSON of the form {"type": "filesystem", "params": {"directory_path": ...}}.
    object_spilling_config: str = ""
    # Share of a disk beyond which nothing is spilled to it. A pod stays below its kubelet's 85%.
    local_fs_capacity_threshold: _Share = 0.95
    # Threads that spill and restore.
    max_io_workers: _Positive = 4
    # Pause before a source that could not be reached is tried again.
    object_timeout_milliseconds: _Positive = 100
    # Warn when no source of an object has answered for this long.
    fetch_warn_timeout_milliseconds: _Positive = 60_000
    # Raise ObjectFetchTimedOutError when no source has answered for this long.
    fetch_fail_timeout_milliseconds: _Positive = 600_000
    # Share of a node's memory at which a worker is killed. A margin in bytes is kept too.
    memory_usage_threshold: _Share = 0.95
    # Longest pause between checks of memory, which quicken as it fills. With 0, there are none.
    memory_monitor_refresh_ms: _Count = 250

    # Keep finished tasks, so that their lost results can be rebuilt.
    lineage_pinning_enabled: bool = True
    # Most bytes of finished tasks that one process keeps for that.
    max_lineage_bytes: _Count = GIB
    # On how many nodes each stored object that cannot be rebuilt is kept.
    irreplaceable_object_copies: _Positive = 1
    # Pause before a failed task runs again.
    task_retry_delay_ms: _Count = 0
    # How long a new node is spared health checks.
    health_check_initial_delay_ms: _Count = 5000
    # Time between a node's heartbeats.
    health_check_period_ms: _Positive = 1000
    # Missed heartbeats after which a node is dead.
    health_check_failure_threshold: _Positive = 15
    # How long a restarted head waits for its nodes before it declares any dead.
    head_restart_grace_ms: _Count = 30_000
    # How long a node waits for a lost head before it exits.
    head_reconnect_timeout_ms: _Positive = 3_600_000

    # Successful task attempts, and as many failed ones, that each process remembers.
    task_history_size: _Count = 10_000
    # Note the line that makes each object. A driver's variable of this name does so for its job.
    record_ref_creation_sites: bool = False
    # How often application metrics are sent to the node.
    metrics_report_interval_ms: _Positive = 5000
    # How long workers of Ray's libraries wait for a shared import. With 0, each does its own.
    preload_timeout_ms: _Count = 60_000
    # Up to this many nodes, each is told of all others. Beyond it, each asks for what it needs.
    small_cluster_nodes: _Count = 64


def unknown_settings(overrides: Mapping[str, Any]) -> list[str]:
    """A warning for each name that has no effect."""
    return [
        f"The setting {name!r} has no counterpart in Shoal, and is ignored."
        for name in overrides
        if name not in Settings.__struct_fields__
    ]


def load_settings(
    overrides: Mapping[str, Any] | None = None, environ: Mapping[str, str] = os.environ
) -> Settings:
    """Defaults, then RAY_<name> and SHOAL_<name> variables, then `overrides`."""
    values: dict[str, Any] = {}
    for name in Settings.__struct_fields__:
        for prefix in ("RAY_", "SHOAL_"):
            if prefix + name in environ:
                values[name] = environ[prefix + name]
    for name, value in (overrides or {}).items():
        if name in Settings.__struct_fields__:
            values[name] = msgspec.json.encode(value).decode() if isinstance(value, dict) else value
    try:
        return msgspec.convert(values, Settings, strict=False) if values else Settings()
    except msgspec.ValidationError as error:
        raise ValueError(f"Invalid setting: {error}") from None
