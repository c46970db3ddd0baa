"""Several nodes on this machine, as real processes that talk over TCP. For tests."""

from __future__ import annotations

import atexit
import os
import signal
import time
import warnings
from typing import Any

from shoal import lifecycle
from shoal.launch.options import Started
from shoal.launch.spawn import NodeProcess
from shoal.model.settings import DEFAULT_HEAD_PORT, MIB
from shoal.wire.credentials import Credentials
from shoal.wire.head_session import ask_head
from shoal.wire.messages.head import ClusterState, GetCluster
from shoal.wire.sockets import parse_address
from shoal.wire.tokens import TOKEN_VARIABLE
from shoal.worker.session import session

cluster_not_supported = False

_DEFAULTS = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 150 * MIB}
_RENAMED = {
    "_system_config": "system_config",
    "_temp_dir": "temp_dir",
    "_memory": "memory",
    "gcs_server_port": "port",
    "ray_client_server_port": "client_port",
}
_WAIT_S = 30.0


class Node:
    def __init__(self, process: NodeProcess) -> None:
        self._process = process
        self.started: Started = process.wait_until_started()
        self.pid = process.pid
        self.node_id = self.unique_id = self.started.node_id
        self.address = self.gcs_address = self.started.address
        self.node_ip_address = self.started.node_ip_address
        self.metrics_export_port = self.started.metrics_export_port

    def is_head(self) -> bool:
        return self.started.is_head

    def stop(self, graceful: bool) -> None:
        self._process.stop(signal.SIGINT if graceful else signal.SIGKILL)

    def any_processes_alive(self) -> bool:
        return self._process.is_running()


class Cluster:
    def __init__(
        self,
        initialize_head: bool = False,
        connect: bool = False,
        head_node_args: dict[str, Any] | None = None,
        shutdown_at_exit: bool = True,
    ) -> None:
        """The nodes end with this process in any case, since each is tied to it."""
        self.head_node: Node | None = None
        self.worker_nodes: set[Node] = set()
        if connect and not initialize_head:
            raise RuntimeError("connect=True needs initialize_head=True.")
        if shutdown_at_exit:
            atexit.register(self.shutdown)
        if initialize_head:
            self.add_node(**(head_node_args or {}))
        if connect:
            self.connect()

    @property
    def address(self) -> str | None:
        return self.head_node.address if self.head_node else None

    gcs_address = address

    def connect(self, namespace: str | None = None) -> None:
        lifecycle.init(self.address, namespace=namespace, ignore_reinit_error=True)

    def add_node(self, wait: bool = True, **node_args: Any) -> Node:
        """The first node is the head. It has joined by the time that this returns."""
        given = {_RENAMED.get(name, name): v for name, v in node_args.items() if v is not None}
        options = {**_DEFAULTS, **given, "started_by": "cluster_utils"}
        if options.pop("enable_object_reconstruction", False):
            config = options.get("system_config", {})
            options["system_config"] = {"lineage_pinning_enabled": True, **config}
        if options.pop("include_dashboard", False):
            options.setdefault("dashboard_port", 0)
        if self.head_node is None:
            options.setdefault("token", os.environ.get(TOKEN_VARIABLE, ""))
        else:
            if "system_config" in given:
                raise ValueError("_system_config can be given only for the head, the first node.")
            options.pop("system_config", None)
            options.update(address=self.address, token=self.head_node.started.token)
        node = Node(NodeProcess(options))
        for text in node.started.warnings:
            warnings.warn(text, stacklevel=2)
        if self.head_node is None:
            self.head_node = node
        else:
            self.worker_nodes.add(node)
        return node

    def remove_node(self, node: Node, allow_graceful: bool = True) -> None:
        """Stop a node without draining it, or with `allow_graceful=False` kill it."""
        backend = session.backend  # a client is on no node
        if backend and backend.node_access and backend.membership.node.id.hex() == node.node_id:
            raise ValueError("This driver is connected to that node. Call shoal.shutdown() first.")
        node.stop(allow_graceful)
        if node is self.head_node:
            self.head_node = None
        self.worker_nodes.discard(node)

    def list_all_nodes(self) -> list[Node]:
        return [*([self.head_node] if self.head_node else []), *self.worker_nodes]

    def remaining_processes_alive(self) -> bool:
        return all(node.any_processes_alive() for node in self.list_all_nodes())

    def wait_for_nodes(self, timeout: float = _WAIT_S) -> None:
        """Until the head's list of live nodes is this cluster's."""
        assert self.head_node is not None
        head = parse_address(self.head_node.address, DEFAULT_HEAD_PORT)
        credentials = Credentials(self.head_node.started.token, self.head_node.started.security)
        deadline = time.monotonic() + timeout
        while True:
            state: ClusterState = ask_head(head, credentials, GetCluster(), ClusterState)
            alive = {row.info.id.hex() for row in state.nodes if row.alive}
            if alive == {node.node_id for node in self.list_all_nodes()}:
                return
            if time.monotonic() > deadline:
                raise TimeoutError(f"The head has {len(alive)} live nodes after {timeout} s.")
            time.sleep(0.01)

    def shutdown(self) -> None:
        backend = session.backend
        if backend is not None and self.head_node is not None:
            if backend.membership.node.id.hex() in {each.node_id for each in self.list_all_nodes()}:
                lifecycle.shutdown()
        for node in reversed(self.list_all_nodes()):
            self.remove_node(node)
        atexit.unregister(self.shutdown)
