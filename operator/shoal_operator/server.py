"""Wires the operator's parts together and runs them until SIGTERM."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from typing import Any

import aiohttp
import kopf
import prometheus_client
from aiohttp import web

from shoal_operator import metrics
from shoal_operator.plan.election import Election
from shoal_operator.reconcile.clusters import ClusterReconciler
from shoal_operator.reconcile.cron_jobs import CronJobReconciler
from shoal_operator.reconcile.jobs import JobReconciler
from shoal_operator.reconcile.kube import ApiError, Kube
from shoal_operator.reconcile.leadership import Leadership
from shoal_operator.reconcile.services import ServiceReconciler
from shoal_operator.render.site import Site
from shoal_operator.spec.kinds import KINDS
from shoal_operator.watches import kopf_registry, kopf_settings


class CannotStart(Exception):
    pass


async def serve(
    namespaces: list[str], site: Site, host: str | None, port: int, election: Election | None
) -> None:
    stop, ready = asyncio.Event(), asyncio.Event()
    _stop_on_signals(stop)
    async with AsyncExitStack() as stack:
        kube = await stack.enter_async_context(_connection())
        await _check_access(kube, namespaces)
        runner = web.AppRunner(_probes(ready), access_log=None)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, host, port).start()
        term: AbstractAsyncContextManager[None] = nullcontext()
        if election is not None:
            leadership = Leadership(election, await stack.enter_async_context(_connection()), kube)
            campaign = asyncio.create_task(leadership.acquire(on_standby=ready.set))
            await _until_first(campaign, stop)
            if not campaign.done():
                await _cancel(campaign)
                return
            campaign.result()
            term = leadership.holding()
        await _operate(kube, namespaces, site, term, ready, stop)


async def _operate(
    kube: Kube,
    namespaces: list[str],
    site: Site,
    term: AbstractAsyncContextManager[None],
    ready: asyncio.Event,
    stop: asyncio.Event,
) -> None:
    """A standby never gets here: it watches nothing, and calls no head."""
    jobs = JobReconciler(
        kube,
        lambda cluster: clusters.gateway(cluster),
        lambda key: clusters.queue.add(key),
        lambda key: clusters.deleted_pods(key),
        site,
    )
    clusters: ClusterReconciler = ClusterReconciler(kube, site, jobs.is_abandoned)
    by_kind = {"ShoalCluster": clusters.queue, "ShoalJob": jobs.queue}
    by_kind["ShoalCronJob"] = CronJobReconciler(kube).queue
    services = ServiceReconciler(kube, clusters.gateway)
    by_kind["ShoalService"] = services.queue
    started = asyncio.Event()
    async with AsyncExitStack() as afterwards, term:
        metrics.LEADER.set(1)
        queues = asyncio.gather(*(queue.run() for queue in by_kind.values()))
        watches = asyncio.create_task(
            kopf.operator(
                registry=kopf_registry(clusters, by_kind),
                settings=kopf_settings(),
                standalone=True,
                clusterwide=not namespaces,
                namespaces=namespaces,
                ready_flag=started,
            )
        )
        # Last, as kopf takes its time, and cancels every task that is younger than it.
        afterwards.push_async_callback(_cancel, watches)
        try:
            await _until_first(watches, started)
            _stop_on_signals(stop)  # kopf has taken them
            ready.set()
            await _until_first(watches, stop)
        finally:
            await _cancel(queues)  # a pass may be cut short anywhere
            services.close()
            metrics.LEADER.set(0)


@asynccontextmanager
async def _connection() -> AsyncIterator[Kube]:
    kube = await Kube.connect()
    try:
        yield kube
    finally:
        await kube.close()


def _stop_on_signals(stop: asyncio.Event) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)


async def _until_first(task: asyncio.Task[None], event: asyncio.Event) -> None:
    waiter = asyncio.create_task(event.wait())
    await asyncio.wait([task, waiter], return_when=asyncio.FIRST_COMPLETED)
    waiter.cancel()


async def _cancel(work: asyncio.Future[Any]) -> None:
    """Raises what it had failed with, if anything."""
    work.cancel()
    with suppress(asyncio.CancelledError):
        await work


async def _check_access(kube: Kube, namespaces: list[str]) -> None:
    """kopf would wait in silence for a CRD that is missing."""
    for namespace in namespaces or [""]:
        for kind in KINDS:
            try:
                await kube.select(kind, namespace, {}, limit="1")
            except (ApiError, aiohttp.ClientError, TimeoutError) as error:
                missing = isinstance(error, ApiError) and error.code == 404
                absent = "its CRD is not installed. Apply manifests/crds.yaml"
                cause = absent if missing else repr(error)
                raise CannotStart(f"Cannot list {kind} objects: {cause}.") from None


def _probes(ready: asyncio.Event) -> web.Application:
    # Answered by the event loop that does the work, so a loop that hangs fails them.
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if ready.is_set() else web.Response(status=503)

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": prometheus_client.CONTENT_TYPE_LATEST}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)

    app = web.Application()
    app.add_routes(web.get(f"/{each.__name__}", each) for each in (healthz, readyz, metrics))
    return app
