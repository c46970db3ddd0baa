"""Lets a node be looked at. Little is loaded, and nothing runs, until someone looks."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shoal.launch.agent_process import AgentProcess


def observe(process: AgentProcess) -> None:
    fd = process.metrics_listener.fileno()

    def on_first_connection(_events: int) -> None:
        process.loop.unwatch(fd)
        threading.Thread(target=_serve, args=(process,), name="shoal-metrics", daemon=True).start()

    process.loop.watch(fd, on_first_connection)


def _serve(process: AgentProcess) -> None:
    from shoal.node.metrics import Page
    from shoal.node.metrics_server import MetricsServer
    from shoal.node.usage import Sampler

    loop, agent = process.loop, process.agent
    page = Page(loop, agent, Sampler(agent.membership.node), lambda _: ())
    MetricsServer(loop, agent, page.render).serve(process.metrics_listener)
