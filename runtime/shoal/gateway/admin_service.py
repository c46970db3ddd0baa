"""The Admin service: a cluster's nodes and demand, and drains."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Iterable

import grpc

from shoal.gateway.head_access import HeadAccess
from shoal.gateway.rpc import Context, errors_as_status
from shoal.model import ids
from shoal.model.events import SEVERITIES, Event
from shoal.model.resources import (
    NODE_ID_LABEL,
    UNIT,
    Capacity,
    Demand,
    Selector,
    to_amounts,
    to_floats,
)
from shoal.protocol import admin_pb2 as pb
from shoal.protocol.admin_pb2_grpc import AdminServicer
from shoal.wire.handshake import WIRE_VERSION
from shoal.wire.messages import head as api
from shoal.wire.messages.events import GetLastError, ListEvents, SetGroupSizes
from shoal.wire.messages.nodes import Pending
from shoal.wire.messages.sessions import ListSessions, SessionRow

_MOST_EVENTS = 200  # the longest ones then fit gRPC's default limit for a message


class AdminService(AdminServicer):
    def __init__(self, head: HeadAccess) -> None:
        self._ask = head.request

    async def GetClusterState(
        self, request: pb.GetClusterStateRequest, context: Context
    ) -> pb.ClusterState:
        async with errors_as_status(context):
            identity: api.Identity = await self._ask(api.GetIdentity(), api.Identity)
            cluster = await self._ask(api.GetCluster(), api.ClusterState)
            last_error: int = await self._ask(GetLastError(), int)
            sessions: list[SessionRow] = await self._ask(ListSessions(), list[SessionRow])
        state = describe_cluster(identity.cluster_id, cluster, time.time())
        state.last_error_event = last_error
        counts = Counter(row.node_id.hex() for row in sessions)
        for node in state.nodes:
            node.client_sessions = counts[node.id]
        return state

    async def DrainNode(self, request: pb.DrainNodeRequest, context: Context) -> pb.DrainNodeReply:
        async with errors_as_status(context):
            if not request.deadline_seconds >= 0:
                raise ValueError("deadline_seconds must be 0 or more.")
            cluster: api.ClusterState = await self._ask(api.GetCluster(), api.ClusterState)
            row = next((row for row in cluster.nodes if row.info.id.hex() == request.node_id), None)
            if row is None:
                await context.abort(grpc.StatusCode.NOT_FOUND, "There is no node with that id.")
            if request.only_if_idle and row.alive and not row.load.draining:
                if row.activity.idle_since is None:
                    return pb.DrainNodeReply(message="It has work.")
                if row.activity.owns_references:
                    return pb.DrainNodeReply(message="A driver runs on it.")
            deadline_s = request.deadline_seconds or row.info.drain_timeout_s
            await self._ask(api.DrainNode(row.info.id, deadline_s, request.reason))
        return pb.DrainNodeReply(accepted=True)

    async def ListEvents(
        self, request: pb.ListEventsRequest, context: Context
    ) -> pb.ListEventsReply:
        async with errors_as_status(context):
            if request.severity not in ("", *SEVERITIES):
                raise ValueError(f"severity must be empty, or one of {', '.join(SEVERITIES)}.")
            limit = min(request.limit or _MOST_EVENTS, _MOST_EVENTS)
            question = ListEvents(request.after, request.severity, limit)
            events: list[Event] = await self._ask(question, list[Event])
        return pb.ListEventsReply(events=list(map(_event, events)))

    async def ExpectWorkers(
        self, request: pb.ExpectWorkersRequest, context: Context
    ) -> pb.ExpectWorkersReply:
        async with errors_as_status(context):
            await self._ask(api.ExpectWorkers(list(map(_worker_kind, request.kinds))))
            if request.HasField("sizes"):
                await self._ask(SetGroupSizes(dict(request.sizes.replicas)))
        return pb.ExpectWorkersReply()


def _worker_kind(kind: pb.WorkerKind) -> api.WorkerKind:
    if not all(0 <= amount < math.inf for amount in kind.resources.values()):
        raise ValueError("A worker's resources must be finite, and 0 or more.")
    amounts = {name: min(units, 2**63 - 1) for name, units in to_amounts(kind.resources)}
    return api.WorkerKind(Capacity(amounts), dict(kind.labels), kind.more)


def describe_cluster(cluster_id: str, cluster: api.ClusterState, now: float) -> pb.ClusterState:
    tasks = [each for row in cluster.nodes if row.alive for each in row.activity.pending]
    actors = cluster.pending_actors + cluster.moving_actors
    requested = [Pending(demand, 1) for demand in cluster.requested]
    groups = sorted(cluster.pending_groups, key=lambda group: group.created_at)
    return pb.ClusterState(
        cluster_id=cluster_id,
        wire_version=WIRE_VERSION,
        nodes=[_node(row, now) for row in cluster.nodes],
        demand=_merged(tasks, pb.Demand.TASK) + _merged(actors, pb.Demand.ACTOR),
        pending_placement_groups=list(map(_group, groups)),
        requested=_merged(requested, pb.Demand.KIND_UNSPECIFIED),
    )


def _node(row: api.NodeRow, now: float) -> pb.Node:
    info, idle_since = row.info, row.activity.idle_since
    living = pb.Node.DRAINING if row.load.draining else pb.Node.ALIVE
    return pb.Node(
        id=info.id.hex(),
        name=info.name,
        address=ids.ip_of(info.id),
        state=living if row.alive else pb.Node.DEAD,
        is_head=info.is_head,
        total=to_floats(info.total.amounts.items()),
        free=to_floats(each for each in row.load.free.amounts.items() if each[1] > 0),
        gpu_free=[share / UNIT for share in row.load.free.gpus],
        labels=info.labels,
        idle_seconds=0.0 if idle_since is None else max(now - idle_since, 0.0),
        owns_references=row.activity.owns_references,
        death_reason=row.death_reason,
    )


def _event(event: Event) -> pb.Event:
    return pb.Event(
        number=event.number,
        time=event.time,
        severity=event.severity,
        kind=event.kind,
        message=event.message,
    )


def _essentials(demand: Demand) -> Demand:
    """Without what only breaks ties."""
    tie: Selector = ()
    if demand.node_id is not None and not demand.soft:
        tie = ((NODE_ID_LABEL, demand.node_id.hex()),)
    selector, *fallbacks = (each + tie for each in demand.selectors)
    return Demand(demand.amounts, selector, fallbacks=tuple(fallbacks))


def _shape(demand: Demand) -> pb.Shape:
    return pb.Shape(resources=to_floats(demand.amounts), label_selector=dict(demand.selector))


def _merged(waiting: Iterable[Pending], kind: pb.Demand.Kind.ValueType) -> list[pb.Demand]:
    counts: Counter[Demand] = Counter()
    for each in waiting:
        if each.demand.group_id is None:
            counts[_essentials(each.demand)] += each.count
    merged = []
    for demand, count in counts.items():
        shape, *fallbacks = map(_shape, demand.alternatives())
        merged.append(pb.Demand(shape=shape, count=count, kind=kind, fallbacks=fallbacks))
    return merged


def _group(row: api.GroupRow) -> pb.PendingPlacementGroup:
    unplaced = [each for index, each in enumerate(row.spec.bundles) if index not in row.placed]
    return pb.PendingPlacementGroup(
        id=row.spec.id.hex(),
        strategy=row.spec.strategy,
        bundles=[_shape(_essentials(bundle)) for bundle in unplaced],
        placed_node_ids=list(dict.fromkeys(node_id.hex() for node_id in row.placed.values())),
    )
