"""How a node is to be started."""

from typing import Any, Literal

from msgspec import Struct, msgpack

from shoal.wire.credentials import Credentials

# Who started a node decides who finds it, and who stops it.
Starter = Literal["init", "cli", "cluster_utils"]


class NodeOptions(Struct, forbid_unknown_fields=True):
    started_by: Starter
    token: str = ""  # a head makes one up if it has none
    address: str = ""  # of the head to join; empty to be the head
    node_ip_address: str = "127.0.0.1"
    node_name: str = ""
    num_cpus: float | None = None
    num_gpus: float | None = None
    memory: float | None = None
    object_store_memory: float | None = None
    resources: dict[str, float] = {}
    labels: dict[str, str] = {}
    temp_dir: str = ""
    object_spilling_directory: str = ""
    metrics_export_port: int = 0
    drain_timeout_s: float = 60.0
    join_timeout_s: float = 0.0  # how long to keep trying a head that cannot be reached
    log_to_file: bool = False

    # For a head.
    port: int = 0
    journal_dir: str = ""
    system_config: dict[str, Any] = {}
    client_port: int | None = None  # None for no gRPC port, and 0 for any
    dashboard_port: int | None = None
    dashboard_host: str = ""


class TemplateOrders(Struct):
    """Not by its environment, where a job's `env_vars` may name another cluster's token."""

    token: str
    security: dict[str, str]  # `Credentials.variables`
    node_ip: str


def template_orders(credentials: Credentials, node_ip: str) -> bytes:
    return msgpack.encode(TemplateOrders(credentials.token, credentials.variables, node_ip))


class Started(Struct):
    """What a running node says of itself, to its starter and in the registry."""

    node_id: str
    pid: int
    address: str
    token: str  # as it was at the start
    is_head: bool
    started_by: Starter
    started_at: float
    session_dir: str  # as `os_text.escape` gives it
    node_ip_address: str
    metrics_export_port: int
    client_address: str = ""
    dashboard_url: str = ""
    warnings: list[str] = []
    security: dict[str, str] = {}  # `Credentials.variables`, whose files may hold a newer token
