"""Lets a node be looked at. Little is loaded, and nothing runs, until someone looks."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from shoal.node.inspection import Inspection

if TYPE_CHECKING:
    from shoal.processes.agent_process import AgentProcess

_RETRY_S = 1.0


def observe(process: AgentProcess) -> None:
    loop, agent, listeners = process.loop, process.agent, process.metrics_listeners
    inspection = Inspection(loop, agent, process.folders.logs)

    def serve() -> None:
        try:
            from shoal.node.metrics import Page
            from shoal.node.metrics_server import MetricsServer

            MetricsServer(loop, agent, Page(loop, agent, inspection).render).serve(listeners)
        finally:  # an import fails while descriptors are short, and probes must come back
            loop.call_from_thread(lambda: loop.call_later(_RETRY_S, watch))

    def on_first_connection(_events: int) -> None:
        for listener in listeners:
            loop.unwatch(listener.fileno())
        threading.Thread(target=serve, name="shoal-metrics", daemon=True).start()

    def watch() -> None:
        for listener in listeners:
            loop.watch(listener.fileno(), on_first_connection)

    watch()
