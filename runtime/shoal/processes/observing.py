"""Lets a node be looked at. Little is loaded, and nothing runs, until someone looks."""

from __future__ import annotations

import socket
import threading
from functools import cache, partial
from typing import TYPE_CHECKING

from shoal.node.agent import Agent
from shoal.node.environments import Environments
from shoal.node.farewells import Farewells
from shoal.node.inspection import Inspection
from shoal.wire.gathering import Gatherer
from shoal.wire.host import Link
from shoal.wire.loop import Loop

if TYPE_CHECKING:
    from shoal.node.stacks.answers import Stacks

_RETRY_S = 1.0


def observe(
    loop: Loop,
    agent: Agent,
    listeners: list[socket.socket],
    log_dir: str,
    environments: Environments,
) -> None:
    gatherer = Gatherer(loop)

    @cache
    def stacks() -> Stacks:
        from shoal.node.stacks.answers import Stacks
        from shoal.node.stacks.subjects import Subjects

        return Stacks(loop, Subjects(loop.own_id, agent.drivers, agent.pool.by_id), gatherer)

    inspection = Inspection(
        loop, agent.membership.node, agent.store, agent.worker_history, agent.task_relay, gatherer,
        agent.local_links, log_dir, stacks, environments.records,
    )  # fmt: skip

    def has_reported(link: Link) -> bool:
        return link in agent.task_relay.owners or inspection.has_metrics_from(link)

    farewells = Farewells(loop, agent.pool, agent.hosting, gatherer, has_reported)
    agent.add_parts(gatherer, inspection, farewells)

    def serve() -> None:
        try:
            from shoal.node.metrics import Page, read_node
            from shoal.node.metrics_server import MetricsServer

            parts = (
                agent.store,
                agent.cluster,
                agent.ledger,
                agent.pool,
                agent.leases,
                agent.waiting,
            )
            page = Page(loop, agent.membership, inspection, partial(read_node, *parts))
            MetricsServer(loop, agent.cluster, page.render).serve(listeners)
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
