"""Ray's `Node`: the node on which this process runs."""

from __future__ import annotations

import os

from shoal.lifecycle import connected
from shoal.model.os_text import unescape
from shoal.model.settings import MIB
from shoal.runtime_context import get_runtime_context
from shoal.util.lookups import get_node_ip_address


class Node:
    # How the libraries rotate the log files that they write themselves.
    max_bytes = 64 * MIB
    backup_count = 2

    @property
    def unique_id(self) -> str:
        return get_runtime_context().get_node_id()

    node_id = unique_id

    @property
    def address(self) -> str:
        return get_runtime_context().gcs_address

    gcs_address = address

    @property
    def node_ip_address(self) -> str:
        return get_node_ip_address()

    @property
    def cluster_id(self) -> str:
        return connected().membership.cluster_id

    @property
    def session_name(self) -> str:
        return get_runtime_context().get_session_name()

    def get_temp_dir_path(self) -> str:
        return get_runtime_context().get_temp_dir()

    def get_session_dir_path(self) -> str:
        """Each node has its own, which goes when the node stops."""
        return unescape(connected().membership.node.temp_dir)

    def get_logs_dir_path(self) -> str:
        return os.path.join(self.get_session_dir_path(), "logs")
