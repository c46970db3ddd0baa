"""Wires the operator's parts together and runs them until SIGTERM."""

from __future__ import annotations

import asyncio

import aiohttp
import kopf
import prometheus_client
from aiohttp import web

from shoal_operator.reconcile.clusters import ClusterReconciler
from shoal_operator.reconcile.cron_jobs import CronJobReconciler
from shoal_operator.reconcile.jobs import JobReconciler
from shoal_operator.reconcile.kube import ApiError, Kube
from shoal_operator.reconcile.services import ServiceReconciler
from shoal_operator.render.site import Site
from shoal_operator.spec.kinds import KINDS
from shoal_operator.watches import kopf_registry, kopf_settings


class CannotStart(Exception):
    pass


async def serve(namespaces: list[str], site: Site, host: str | None, port: int) -> None:
    kube = await Kube.connect()
    ready = asyncio.Event()
    runner = web.AppRunner(_probes(ready), access_log=None)
    try:
        await _check_access(kube, namespaces)
        await runner.setup()
        await web.TCPSite(runner, host, port).start()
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
        by_kind["ShoalService"] = ServiceReconciler(kube, clusters.gateway).queue
        queues = asyncio.gather(*(queue.run() for queue in by_kind.values()))
        try:
            await kopf.operator(
                registry=kopf_registry(clusters, by_kind),
                settings=kopf_settings(),
                standalone=True,
                clusterwide=not namespaces,
                namespaces=namespaces,
                ready_flag=ready,
            )
        finally:
            queues.cancel()  # a pass may be cut short anywhere
            await asyncio.wait([queues])
            queues.exception()
    finally:
        await runner.cleanup()
        await kube.close()


async def _check_access(kube: Kube, namespaces: list[str]) -> None:
    """kopf would wait in silence for a CRD that is missing."""
    for namespace in namespaces or [""]:
        for kind in KINDS:
            try:
                await kube.select(kind, namespace, {}, limit="1")
            except (ApiError, aiohttp.ClientError, TimeoutError) as error:
                missing = isinstance(error, ApiError) and error.code == 404
                cause = "its CRD is not installed" if missing else repr(error)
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
