"""A node's Prometheus page. Names and labels are Ray's wherever Ray has the same measure."""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from math import inf
from typing import NamedTuple

import psutil
from msgspec.msgpack import decode
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.utils import floatToGoString

from shoal.model.ids import ip_of
from shoal.model.os_text import unescape
from shoal.model.resources import UNIT
from shoal.model.settings import MIB
from shoal.model.version import VERSION
from shoal.node.cluster import Cluster
from shoal.node.inspection import Inspection
from shoal.node.leases import Leases
from shoal.node.metrics_server import on_loop
from shoal.node.waiting import Waiting
from shoal.node.workers import WorkerPool
from shoal.scheduling.ledger import NodeLedger
from shoal.store.service import StoreService
from shoal.wire.head_session import ask_head
from shoal.wire.loop import Loop
from shoal.wire.messages.inspection import CENSUS, Findings, Question, Survey
from shoal.wire.messages.processes import Membership
from shoal.wire.reports import Census, Series

Labels = dict[str, str]

_HEAD_TIMEOUT_S = 2.0
_SUFFIXES = {
    "gauge": [""],
    "counter": ["", "_total"],
    "histogram": ["", "_bucket", "_count", "_sum"],
}


class Reading(NamedTuple):
    name: str
    value: float
    labels: Labels = {}


_HELP = {
    "ray_object_store_used_memory": "Bytes of the store's memory in use.",
    "ray_object_store_available_memory": "Bytes of the store's memory that are free.",
    "ray_object_store_fallback_memory": "Bytes of objects in mapped files.",
    "ray_object_store_num_local_objects": "Objects on this node, in memory or on disk.",
    "ray_object_store_memory": "Bytes of objects, by where they are.",
    "ray_object_manager_bytes": "Bytes moved between nodes since the start.",
    "ray_spill_manager_objects_bytes": "Bytes of primaries in memory, and spilled or restored.",
    "ray_spill_manager_request_total": "Objects spilled and restored since the start.",
    "ray_pull_manager_requests": "Fetches that wait for room in the store.",
    "ray_resources": "Logical resources, booked and free.",
    "ray_tasks": "Tasks that hold or wait for a worker here, and on the head all that have ended.",
    "ray_scheduler_unscheduleable_tasks": "Requests for a worker that wait here, by reason.",
    "ray_internal_num_infeasible_scheduling_classes": "Kinds of task that no node can fit.",
    "ray_node_cpu_utilization": "Use of the node's CPUs, in percent.",
    "ray_node_cpu_count": "CPUs that the node may use.",
    "ray_node_mem_used": "Bytes of memory in use.",
    "ray_node_mem_available": "Bytes of memory left.",
    "ray_node_mem_total": "Bytes of memory that the node may use.",
    "ray_node_disk_usage": "Bytes in use on the disk of the node's folder.",
    "ray_node_disk_free": "Bytes free on the disk of the node's folder.",
    "ray_node_network_sent": "Bytes sent on all interfaces.",
    "ray_node_network_received": "Bytes received on all interfaces.",
    "ray_node_gpus_available": "1 for each GPU.",
    "ray_node_gpus_utilization": "Use of a GPU, in percent.",
    "ray_node_gram_used": "MiB of a GPU's memory in use.",
    "ray_node_gram_available": "MiB of a GPU's memory left.",
    "ray_actors": "The cluster's actors, by state and class.",
    "ray_placement_groups": "The cluster's placement groups, by state.",
    "ray_running_jobs": "The cluster's drivers.",
    "ray_cluster_active_nodes": "The cluster's living nodes.",
    "shoal_object_store_pinned_bytes": "Bytes of the store that are being read or written.",
    "shoal_node_workers": "Worker processes, by what they do.",
    "shoal_node_draining": "1 while the node drains.",
    "shoal_node_head_connected": "1 while the node has a link to the head.",
    "shoal_application_samples_dropped": "Samples of shoal.util.metrics that found no room.",
}


class Page:
    """Each scrape reads afresh. `collect` runs off the loop."""

    def __init__(
        self,
        loop: Loop,
        membership: Membership,
        inspection: Inspection,
        read_node: Callable[[], list[Reading]],
    ) -> None:
        self._loop = loop
        self._head_address = membership.head_address
        self._read_node = read_node
        self._inspection = inspection
        self._node = membership.node
        self._ip = ip_of(self._node.id)
        self._common = {
            "SessionName": f"session_{membership.cluster_id}",
            "Version": VERSION,
        }
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(self)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        node, common = self._node, {**self._common, "NodeAddress": self._ip}
        readings = on_loop(self._loop, self._read_node)
        readings = list(_labelled(readings, Component="raylet"))
        if node.is_head:  # in one go, since both have `ray_tasks`
            readings += _labelled(self._cluster(), Component="gcs_server")
        yield from gauges(readings, common)
        machine = {
            "ip": self._ip,
            "IsHeadNode": str(node.is_head).lower(),
            "RayNodeType": "head" if node.is_head else "worker",
        }
        yield from gauges(self._machine(), {**self._common, **machine})
        if (recorded := self._inspection.application_metrics) is not None:
            yield from gauges(
                [Reading("shoal_application_samples_dropped", recorded.dropped)], common
            )
            snapshot = on_loop(self._loop, recorded.snapshot)
            yield from _application(snapshot, {**common, "Component": "core_worker"})

    def _cluster(self) -> Iterator[Reading]:
        head, request = self._head_address, Survey(Question(CENSUS))
        try:
            findings = ask_head(head, self._loop.credentials, request, Findings, _HEAD_TIMEOUT_S)
        except ConnectionError:  # the node's own figures are still worth having
            return
        census = decode(findings.reports[0][1], type=Census)
        for state, name, count in census.actors:
            yield Reading("ray_actors", count, {"State": state, "Name": name, "Source": "gcs"})
        for state, name, count in census.ended_tasks:
            yield Reading("ray_tasks", count, {"State": state, "Name": name})
        for state, count in census.groups.items():
            yield Reading("ray_placement_groups", count, {"State": state, "Source": "gcs"})
        yield Reading("ray_running_jobs", census.running_jobs)
        yield Reading("ray_cluster_active_nodes", census.nodes)

    def _machine(self) -> Iterator[Reading]:
        usage = self._inspection.sampler.sample()
        yield Reading("ray_node_cpu_utilization", usage.cpu_percent)
        yield Reading("ray_node_cpu_count", usage.cpus)
        yield Reading("ray_node_mem_used", usage.memory_used_bytes)
        yield Reading("ray_node_mem_available", usage.memory_bytes - usage.memory_used_bytes)
        yield Reading("ray_node_mem_total", usage.memory_bytes)
        with suppress(OSError):
            disk = shutil.disk_usage(unescape(self._node.temp_dir))
            yield Reading("ray_node_disk_usage", disk.used)
            yield Reading("ray_node_disk_free", disk.free)
        with suppress(OSError):
            if network := psutil.net_io_counters():
                yield Reading("ray_node_network_sent", network.bytes_sent)
                yield Reading("ray_node_network_received", network.bytes_recv)
        for index, gpu in enumerate(usage.gpus):
            labels = {"GpuIndex": str(index), "GpuDeviceName": gpu.model}
            free_bytes = gpu.memory_bytes - gpu.memory_used_bytes
            yield Reading("ray_node_gpus_available", 1, labels)
            yield Reading("ray_node_gpus_utilization", gpu.percent, labels)
            yield Reading("ray_node_gram_used", gpu.memory_used_bytes / MIB, labels)
            yield Reading("ray_node_gram_available", free_bytes / MIB, labels)


def _application(snapshot: list[tuple[bytes, list[Series]]], common: Labels) -> Iterable[Metric]:
    families: dict[str, Metric] = {}
    taken = dict.fromkeys(_HELP, "")  # Prometheus refuses a page on which two metrics share a name
    for process_id, all_series in snapshot:
        for series in all_series:
            name = f"ray_{series.name}"
            if series.kind == "counter":
                name = name.removesuffix("_total")
            names = [name + suffix for suffix in _SUFFIXES[series.kind]]
            if any(taken.get(each, series.name) != series.name for each in names):
                continue
            if name not in families:
                families[name] = Metric(name, series.description, series.kind)
                taken.update(dict.fromkeys(names, series.name))
            labels = {**common, "WorkerId": process_id.hex(), **dict(series.tags)}
            _add_samples(families[name], series, labels)
    return families.values()


def _add_samples(family: Metric, series: Series, labels: Labels) -> None:
    name = family.name
    if series.kind != "histogram":
        family.add_sample(name + _SUFFIXES[series.kind][-1], labels, series.value)
        return
    for bound, count in zip((*series.boundaries, inf), accumulate(series.counts), strict=True):
        le = floatToGoString(bound)  # type: ignore[no-untyped-call]
        family.add_sample(f"{name}_bucket", {**labels, "le": le}, count)
    family.add_sample(f"{name}_count", labels, sum(series.counts))
    family.add_sample(f"{name}_sum", labels, series.value)


def gauges(readings: Iterable[Reading], common: Labels) -> Iterable[Metric]:
    families: dict[str, Metric] = {}
    for name, value, labels in readings:
        if name not in families:
            families[name] = Metric(name, _HELP[name], "gauge")
        families[name].add_sample(name, {**common, **labels}, value)
    return families.values()


def _labelled(readings: Iterable[Reading], **labels: str) -> Iterator[Reading]:
    return (each._replace(labels={**labels, **each.labels}) for each in readings)


def _by(name: str, label: str, **values: float) -> Iterator[Reading]:
    return (Reading(name, value, {label: key}) for key, value in values.items())


def read_node(
    store: StoreService,
    cluster: Cluster,
    ledger: NodeLedger,
    pool: WorkerPool,
    leases: Leases,
    waiting: Waiting,
) -> list[Reading]:
    """On the agent's loop."""
    return [*_store(store), *_work(cluster, ledger, pool, leases, waiting)]


def _store(store: StoreService) -> Iterator[Reading]:
    stats = store.stats()
    yield Reading("ray_object_store_used_memory", stats.used_bytes)
    yield Reading("ray_object_store_available_memory", stats.capacity_bytes - stats.used_bytes)
    yield Reading("ray_object_store_fallback_memory", stats.fallback_bytes)
    yield Reading("ray_object_store_num_local_objects", stats.objects)
    yield Reading("shoal_object_store_pinned_bytes", stats.pinned_bytes)
    yield from _by(
        "ray_object_store_memory", "Location",
        MMAP_SHM=stats.used_bytes, MMAP_DISK=stats.fallback_bytes, SPILLED=stats.on_disk_bytes,
    )  # fmt: skip
    yield from _by(
        "ray_spill_manager_objects_bytes", "State",
        Pinned=max(stats.primary_bytes - stats.on_disk_bytes, 0),
        Spilled=stats.spilled_bytes, Restored=stats.restored_bytes,
    )  # fmt: skip
    yield from _by(
        "ray_spill_manager_request_total", "Type",
        Spilled=stats.spilled_objects, Restored=stats.restored_objects,
    )  # fmt: skip
    yield from _by(
        "ray_object_manager_bytes", "Type",
        PushedFromLocalPlasma=stats.sent_bytes, Received=stats.received_bytes,
    )  # fmt: skip
    yield from _by("ray_pull_manager_requests", "Type", Queued=stats.queued_pulls)


def _work(
    cluster: Cluster, ledger: NodeLedger, pool: WorkerPool, leases: Leases, waiting: Waiting
) -> Iterator[Reading]:
    free = ledger.load().free.amounts
    for name, total in cluster.node.total.amounts.items():
        if not name.startswith("node:"):
            left = max(free.get(name, 0), 0)
            yield Reading("ray_resources", (total - left) / UNIT, {"Name": name, "State": "USED"})
            yield Reading("ray_resources", left / UNIT, {"Name": name, "State": "AVAILABLE"})
    tasks = Counter(("RUNNING", lease.request.name) for lease in leases.all if lease.worker)
    for pending in waiting.pending():
        tasks["PENDING_NODE_ASSIGNMENT", pending.name] += pending.count
    for (state, name), count in tasks.items():
        yield Reading("ray_tasks", count, {"State": state, "Name": name})
    infeasible = len(waiting.infeasible)
    yield Reading("ray_internal_num_infeasible_scheduling_classes", waiting.infeasible_classes())
    yield from _by(
        "ray_scheduler_unscheduleable_tasks", "Reason",
        Infeasible=infeasible, WaitingForResources=len(waiting.asks) - infeasible,
        WaitingForWorkers=sum(lease.worker is None for lease in leases.all),
    )  # fmt: skip
    uses = Counter(
        "idle" if worker.tenant is None else "actor" if worker.kind.for_actor else "task"
        for worker in pool.by_id.values()
    )
    yield from _by("shoal_node_workers", "Use", **{u: uses[u] for u in ("idle", "task", "actor")})
    yield Reading("shoal_node_draining", cluster.draining)
    connected = cluster.joined and cluster.head.lost_at is None
    yield Reading("shoal_node_head_connected", connected)
