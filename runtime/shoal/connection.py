"""What `init` returns."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from shoal.model.ids import ip_of
from shoal.model.os_text import unescape
from shoal.model.version import RAY_VERSION
from shoal.wire.sockets import format_address

if TYPE_CHECKING:
    from shoal.worker.backend import Backend


class Context(dict[str, Any]):
    """What `init` returns. In a `with` block, it shuts down at the end."""

    _shutdown: Callable[[], None]

    @property
    def address_info(self) -> dict[str, Any]:
        return self

    @property
    def dashboard_url(self) -> str:
        return str(self["webui_url"])

    @property
    def python_version(self) -> str:
        return "{}.{}.{}".format(*sys.version_info)

    @property
    def ray_version(self) -> str:
        return RAY_VERSION

    def disconnect(self) -> None:
        self._shutdown()

    def __enter__(self) -> Context:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()


def describe(backend: Backend, shutdown: Callable[[], None], dashboard_url: str = "") -> Context:
    node, address = backend.membership.node, format_address(*backend.membership.head_address)
    context = Context(
        address=address,
        gcs_address=address,
        node_id=node.id.hex(),
        node_ip_address=ip_of(node.id),
        metrics_export_port=node.metrics_port,
        session_dir=unescape(node.temp_dir),
        webui_url=dashboard_url,
    )
    context._shutdown = shutdown
    return context
