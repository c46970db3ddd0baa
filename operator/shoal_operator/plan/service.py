"""The plan for one ShoalService.

Each of its clusters is one of these:

    active     the one that the serve Service selects
    pending    one that fits the spec while the active one does not. It is next, once healthy
    retiring   one that had the traffic. It is deleted after a delay, unless it is pending again
    abandoned  any other. It never had a request, and is deleted at once

The switch is one write, of the Service's selector, and all else follows from seeing it made. So a
pass may be cut short anywhere, and a spec may change at any time. A cluster that does not fit the
spec is never written to: new applications may need the new image.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from shoal_operator.plan.actions import Apply, Delete
from shoal_operator.plan.backoff import Backoff
from shoal_operator.plan.dependents import converge, key_of
from shoal_operator.plan.pods import Problem
from shoal_operator.plan.service_status import Roles, describe_service
from shoal_operator.plan.serving import Heard, Member, read_member, unfit_for_traffic
from shoal_operator.plan.status import INVALID_SPEC
from shoal_operator.render.service_clusters import Record, cluster_name, render_cluster, revisions
from shoal_operator.render.service_network import (
    NO_CLUSTER,
    render_head_services,
    render_serve_service,
    routed_cluster,
    selected_cluster,
    serve_service_name,
)
from shoal_operator.spec.fields import InvalidSpec, Json, epoch_seconds, timestamp
from shoal_operator.spec.serve_config import FIELD, START_OPTIONS
from shoal_operator.spec.service import Service, Wanted
from shoal_operator.spec.service_status import RetiringCluster, ServiceStatus


@dataclass(frozen=True)
class ServiceObservation:
    clusters: list[Json] = field(default_factory=list)
    services: list[Json] = field(default_factory=list)
    heard: dict[str, Heard] = field(default_factory=dict)  # by the clusters' uids
    backoff: Backoff = field(default_factory=Backoff)  # by KIND/NAME


@dataclass(frozen=True)
class ServicePlan:
    actions: list[Apply | Delete]
    status: ServiceStatus
    tended: list[Member]  # Serve is watched on these, and kept to the config of each
    again_at: float | None


def plan_service(service: Service, seen: ServiceObservation, now: float) -> ServicePlan:
    found = [read_member(body, seen.heard) for body in seen.clusters]
    members = {m.name: m for m in found if "deletionTimestamp" not in m.body["metadata"]}
    serial = max([service.status.last_serial, *(each.record.serial for each in found)])
    roles = Roles(members.get(_active_name(service, seen.services)), last_serial=serial)

    changes: list[Apply | Delete] = []
    if isinstance(wanted := service.wanted, InvalidSpec):
        roles.problems.append(Problem(INVALID_SPEC, str(wanted)))
        last = service.status.pending_service_status
        roles.target = members.get(last.ray_cluster_name) if last else None
    else:
        changes += _converge_cluster(service, wanted, members, roles)
        roles.is_written = not changes and not roles.problems
        changes += _converge_services(service, wanted, roles, seen.services)
    deletions, delete_at = _retire(service, members, roles, seen.services, now)
    changes += deletions

    roles.problems += filter(None, (seen.backoff.problem(key_of(each.body)) for each in changes))
    actions = [each for each in changes if seen.backoff.allows(key_of(each.body), now)]
    again_at = min(filter(None, [delete_at, seen.backoff.next_retry(now)]), default=None)
    tended = [each for each in (roles.active, roles.pending) if each]
    return ServicePlan(actions, describe_service(service, roles, now), tended, again_at)


def _active_name(service: Service, services: list[Json]) -> str:
    """The status knows it if the Service was deleted, or is being renamed."""
    for body in services:
        if body["metadata"]["name"] == serve_service_name(service) and routed_cluster(body):
            return str(routed_cluster(body))
    active = service.status.active_service_status
    return active.ray_cluster_name if active else NO_CLUSTER


def _converge_cluster(
    service: Service, wanted: Wanted, members: dict[str, Member], roles: Roles
) -> list[Apply | Delete]:
    """Chooses the cluster that follows the spec."""
    groups, options = revisions(service, wanted), wanted.config.start_options

    def starts_alike(member: Member) -> bool:
        return member.config is not None and member.config.start_options == options

    def fits(member: Member) -> bool:
        return starts_alike(member) and member.record.revisions.items() <= groups.items()

    active = roles.active
    if active and active.config and not service.replaces_clusters:
        if not starts_alike(active):
            old = active.config.start_options
            changed = next(key for key in START_OPTIONS if old.get(key) != options.get(key))
            message = (
                f"{FIELD}.{changed} can change only with a new cluster, which "
                "spec.upgradeStrategy.type None rules out."
            )
            roles.problems.append(Problem(INVALID_SPEC, message))
            return []
        roles.target = active
    else:
        fitting = filter(fits, members.values())
        roles.target = max(fitting, key=lambda m: (m is active, m.record.serial), default=None)

    target = roles.target
    serial = target.record.serial if target else roles.last_serial + 1
    name = target.name if target else cluster_name(service.id, serial)
    record = Record(serial=serial, revisions=groups, config=wanted.config.written)
    roles.is_creating = target is None
    body = render_cluster(service, wanted, name, record)
    return converge([body], [target.body] if target else [])


def _converge_services(
    service: Service, wanted: Wanted, roles: Roles, observed: list[Json]
) -> list[Apply | Delete]:
    routed = roles.active
    if (pending := roles.pending) is not None:
        without_head = service.spec.exclude_head_pod_from_serve_svc
        roles.hindrance = unfit_for_traffic(pending, wanted.config, without_head)
        # One that is suspended never gets healthy, and no pods are what the user has asked for.
        if roles.is_written and (not roles.hindrance or service.spec.ray_cluster_config.suspend):
            routed = pending
    name = routed.name if routed else NO_CLUSTER
    config = routed.config if routed and routed.config else wanted.config
    bodies = [render_serve_service(service, name, config)]
    changes = converge(bodies + render_head_services(service, wanted, name), observed)
    if routed is not None and routed is not roles.target:
        # The spec's head may have other ports than the one that these lead to.
        heads = [b for b in observed if routed_cluster(b) is None and selected_cluster(b) == name]
        changes = [each for each in changes if key_of(each.body) not in map(key_of, heads)]
    # A Service that was renamed stays until its successor is there.
    return [each for each in changes if isinstance(each, Apply)] or changes


def _retire(
    service: Service, members: dict[str, Member], roles: Roles, services: list[Json], now: float
) -> tuple[list[Delete], float | None]:
    """Also returns when the next deletion is due."""
    since = {each.name: each.since for each in service.status.retiring_clusters}
    had_traffic = {routed_cluster(body) for body in services}
    if last := service.status.active_service_status:
        had_traffic.add(last.ray_cluster_name)
    since |= {name: timestamp(now) for name in had_traffic if name and name not in since}
    deletions, due = [], []
    for name, member in sorted(members.items()):
        if member is roles.active:
            continue
        delete_at = now
        if name in since:
            roles.retiring.append(RetiringCluster(name, since[name]))
            delete_at = epoch_seconds(since[name]) + service.spec.ray_cluster_deletion_delay_seconds
        if member is roles.target:
            continue
        if now >= delete_at:
            deletions.append(Delete(member.body))
        else:
            due.append(delete_at)
    return deletions, min(due, default=None)
