"""What a plan needs to know of one cluster of a ShoalService, and whether that is healthy."""

from __future__ import annotations

from dataclasses import dataclass, field

import msgspec

from shoal_operator.plan.pods import Problem
from shoal_operator.render.service_clusters import RECORD_ANNOTATION, Record
from shoal_operator.spec.fields import InvalidSpec, Json
from shoal_operator.spec.objects import Identity, cluster_status
from shoal_operator.spec.queueing import admission
from shoal_operator.spec.serve_config import ServeConfig, read_serve_config
from shoal_operator.spec.service_status import ApplicationStatus, ServingStatus
from shoal_operator.spec.status import ClusterStatus, find, holds

_FAILURES = {"DEPLOY_FAILED": "DeployFailed", "UNHEALTHY": "ApplicationUnhealthy"}


@dataclass(frozen=True)
class ServeReport:
    config_id: str = ""
    applications: dict[str, ApplicationStatus] = field(default_factory=dict)
    proxies: dict[str, str] = field(default_factory=dict)  # their statuses, by pod

    def lacks(self, config: ServeConfig) -> bool:
        """As a new cluster does, or one that lost its journal, or after a `serve deploy`."""
        return self.config_id != config.id or not config.applications <= self.applications.keys()


@dataclass(frozen=True)
class Heard:
    report: ServeReport | None = None  # None unless Serve is answering
    problem: Problem | None = None


@dataclass(frozen=True)
class Member:
    body: Json
    id: Identity
    status: ClusterStatus
    record: Record
    config: ServeConfig | None  # None if someone has spoilt the record
    heard: Heard

    @property
    def name(self) -> str:
        return self.id.name

    def endpoints(self, without_head: bool) -> list[str]:
        head = self.status.head_pod_name
        return [pod for pod in self.status.serving_pods if not (without_head and pod == head)]

    def serving_status(self, before: list[ServingStatus | None]) -> ServingStatus:
        if report := self.heard.report:
            return ServingStatus(self.name, report.config_id, report.applications)
        known = (each for each in before if each and each.ray_cluster_name == self.name)
        return next(known, ServingStatus(self.name))


def read_member(body: Json, heard: dict[str, Heard]) -> Member:
    """`heard` is by the clusters' uids."""
    identity, text = (
        Identity.of(body),
        body["metadata"].get("annotations", {}).get(RECORD_ANNOTATION),
    )
    try:
        record = msgspec.json.decode(text or "", type=Record)
        config = read_serve_config(record.config)
    except (msgspec.DecodeError, InvalidSpec):
        record, config = Record(), None
    said = heard.get(identity.uid, Heard())
    return Member(body, identity, cluster_status(body), record, config, said)


def failure(member: Member, serving: ServingStatus) -> Problem | None:
    """What is wrong there, and not merely unfinished."""
    problems = [member.heard.problem]
    if member.config and serving.config_id == member.config.id:
        problems += [
            Problem(_FAILURES[each.status], _describe(name, each))
            for name, each in sorted(serving.application_statuses.items())
            if each.status in _FAILURES
        ]
    if (degraded := find(member.status.conditions, "Degraded")) and degraded.status == "True":
        problems.append(Problem(degraded.reason, degraded.message))
    first = next(filter(None, problems), None)
    return first and Problem(first.reason, f"Cluster {member.name}: {first.message}")


def unfinished(member: Member, serving: ServingStatus, config: ServeConfig) -> Problem | None:
    """Why the applications of `config` are not all running there."""
    applications = serving.application_statuses
    if (queue := admission(member.status.conditions)) and queue.status == "False" and queue.message:
        return Problem(queue.reason, f"Cluster {member.name}: {queue.message}")
    if serving.config_id != config.id or not config.applications <= applications.keys():
        if not holds(member.status.conditions, "HeadReady"):
            return Problem("WaitingForCluster", f"The head of {member.name} is not ready.")
        return Problem("Deploying", f"Serve on {member.name} is being given the config.")
    for name in sorted(config.applications):
        if applications[name].status != "RUNNING":
            said = _describe(name, applications[name])
            return Problem("Deploying", f"Cluster {member.name}: {said}")
    return None


def unfit_for_traffic(member: Member, config: ServeConfig, without_head: bool) -> Problem | None:
    """Judged only by what Serve says now, and never by what it was last heard to say."""
    if problem := unfinished(member, member.serving_status([]), config):
        return problem
    assert member.heard.report is not None
    # All of them, or the first would get the whole load.
    proxies = member.heard.report.proxies
    needed = {pod for pod, status in proxies.items() if status in ("STARTING", "HEALTHY")}
    if not (member.endpoints(without_head) and needed <= set(member.status.serving_pods)):
        return Problem("WaitingForProxies", f"The proxies of {member.name} are not ready.")
    return None


def _describe(name: str, application: ApplicationStatus) -> str:
    said = f"Application {name} is {application.status}. {application.message}".strip()
    for name, each in sorted(application.serve_deployment_statuses.items()):
        if each.status != "HEALTHY" and each.message:
            return f"{said} Deployment {name}: {each.message}"
    return said
