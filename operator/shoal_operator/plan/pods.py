"""What a plan needs to know of pods, and why one does not start."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from shoal_operator.render import names
from shoal_operator.render.credentials import TOKEN_FILE_VARIABLE
from shoal_operator.render.gangs import GANG_ANNOTATION
from shoal_operator.render.pods import JOURNAL_DIR
from shoal_operator.render.workloads import SEAT_ANNOTATION
from shoal_operator.spec.fields import Json, epoch_seconds
from shoal_operator.spec.objects import HEAD

SLOW_START_S = 300  # a pod that gives no reason is reported after this long
OVERDUE_S = 30  # past its grace period, a pod that is still there sits on a lost node
IMAGE_REASONS = frozenset({"ErrImagePull", "ImagePullBackOff"})
_MESSAGE_LIMIT = 1000


@dataclass(frozen=True)
class Problem:
    reason: str
    message: str


@dataclass(frozen=True)
class Pod:
    name: str
    uid: str
    group: str
    revision: str
    serial: int
    hosts: int
    ip: str
    created: float
    ready: bool
    gone_by: float | None  # set once it is deleted
    finished: bool  # its node has ended and will not be restarted
    trouble: Problem | None
    cohort: str
    image: str
    variables: frozenset[str]  # the names of those that its node has
    journal_claim: str  # if it is a head that keeps its journal on one
    runs_job: bool = False  # or may, if the gateway is silent
    placed: bool = False  # a scheduler has given it a node
    seat: str = ""  # the Workload whose quota it uses
    gang: str = ""
    has_proxy: bool | None = None  # None unless it is a ShoalService's

    @property
    def follows_token(self) -> bool:
        return TOKEN_FILE_VARIABLE in self.variables

    def draining(self, now: float) -> bool:
        return self.gone_by is not None and now < self.gone_by + OVERDUE_S

    def problem(self, now: float) -> Problem | None:
        if self.gone_by is not None:
            if self.draining(now) or self.group != HEAD:
                return None
            return Problem(
                "HeadStuck",
                f"Pod {self.name} outlived its grace period, and no second head may open its "
                "journal. If its machine is off, delete the pod with --force.",
            )
        if self.trouble is None and not self.ready and now > self.created + SLOW_START_S:
            return Problem("PodNotReady", f"See `kubectl describe pod {self.name}` and its log.")
        return self.trouble


@dataclass(frozen=True)
class Replica:
    """The pods, `numOfHosts` of them, that come and go together."""

    pods: tuple[Pod, ...]

    @property
    def group(self) -> str:
        return self.pods[0].group

    @property
    def serial(self) -> int:
        return self.pods[0].serial

    @property
    def revision(self) -> str:
        return self.pods[0].revision

    @property
    def cohort(self) -> str:
        return self.pods[0].cohort

    @property
    def names(self) -> list[str]:
        return [pod.name for pod in self.pods]

    @property
    def whole(self) -> bool:
        living = [pod for pod in self.pods if pod.gone_by is None and not pod.finished]
        return len(living) == self.pods[0].hosts

    @property
    def leaving(self) -> bool:
        return all(pod.gone_by is not None for pod in self.pods)

    @property
    def runs_job(self) -> bool:
        return any(pod.runs_job for pod in self.pods)

    @property
    def ready(self) -> bool:
        return self.whole and all(pod.ready for pod in self.pods)


def replicas_by_group(pods: Iterable[Pod]) -> dict[str, list[Replica]]:
    """Each group's replicas, oldest first."""
    members: dict[tuple[str, int], list[Pod]] = {}
    for pod in pods:
        members.setdefault((pod.group, pod.serial), []).append(pod)
    groups: dict[str, list[Replica]] = {}
    for key in sorted(members):
        groups.setdefault(key[0], []).append(Replica(tuple(members[key])))
    return groups


def read_pod(body: Json) -> Pod:
    meta, status = body["metadata"], body.get("status", {})
    labels, annotations = meta.get("labels", {}), meta.get("annotations", {})
    conditions = {each["type"]: each for each in status.get("conditions", [])}
    deleted = meta.get("deletionTimestamp")
    node_name, containers = annotations.get(names.CONTAINER_ANNOTATION), body["spec"]["containers"]
    node = next((each for each in containers if each.get("name") == node_name), containers[0])
    finished = _finished(body, node_name)
    ready = conditions.get("Ready", {}).get("status") == "True" and not (deleted or finished)
    has_proxy = None
    if names.SERVICE_LABEL in labels:
        has_proxy = ready
        ready = ready or (_has_joined(status, conditions, node) and not (deleted or finished))
    trouble = None if ready else _trouble(status, conditions.get("PodScheduled", {}))
    is_head = labels.get(names.NODE_TYPE_LABEL) == "head"
    return Pod(
        name=meta["name"],
        uid=meta["uid"],
        group=HEAD if is_head else labels.get(names.GROUP_LABEL, "?"),
        revision=labels.get(names.REVISION_LABEL, ""),
        serial=_number(labels.get(names.SERIAL_LABEL), 0),
        hosts=_number(annotations.get(names.HOSTS_ANNOTATION), 1),
        ip=status.get("podIP", ""),
        created=epoch_seconds(meta["creationTimestamp"]),
        ready=ready,
        gone_by=epoch_seconds(deleted) if deleted else None,
        finished=finished,
        trouble=trouble and Problem(trouble.reason, f"Pod {meta['name']}: {trouble.message}"),
        cohort=annotations.get(names.COHORT_ANNOTATION, ""),
        image=node.get("image", ""),
        variables=frozenset(each["name"] for each in node.get("env", [])),
        journal_claim=_claim_at(JOURNAL_DIR, node, body["spec"].get("volumes", [])),
        placed=bool(body["spec"].get("nodeName")),
        seat=annotations.get(SEAT_ANNOTATION, ""),
        gang=annotations.get(GANG_ANNOTATION, ""),
        has_proxy=has_proxy,
    )


def _has_joined(status: Json, conditions: dict[str, Json], node: Json) -> bool:
    """A service's pod is Ready only with a proxy. Its startup probe tells of its node."""
    if conditions.get("ContainersReady", {}).get("status") == "True":
        return False  # so something else keeps it from being Ready, such as a lost machine
    containers = status.get("containerStatuses", [])
    return any(each["name"] == node.get("name") and each.get("started") for each in containers)


def _claim_at(path: str, container: Json, volumes: list[Json]) -> str:
    mounts = {each["mountPath"]: each["name"] for each in container.get("volumeMounts", [])}
    volume = next((each for each in volumes if each["name"] == mounts.get(path)), {})
    return str(volume.get("persistentVolumeClaim", {}).get("claimName", ""))


def _number(text: str | None, default: int) -> int:
    return int(text) if text and text.isdecimal() else default


def _finished(body: Json, container: str | None) -> bool:
    status, policy = body.get("status", {}), body["spec"].get("restartPolicy", "Always")
    if status.get("phase") in ("Succeeded", "Failed"):
        return True
    # A sidecar keeps the pod Running after the node has ended.
    for each in status.get("containerStatuses", []):
        if each["name"] == container and (end := each.get("state", {}).get("terminated")):
            return bool(policy == "Never" or (policy == "OnFailure" and end["exitCode"] == 0))
    return False


def _trouble(status: Json, scheduled: Json) -> Problem | None:
    if scheduled.get("status") == "False":
        message = scheduled.get("message", "It waits for the scheduler.")
        return Problem(scheduled.get("reason", "Unschedulable"), message)
    if status.get("phase") == "Failed" and "reason" in status:
        return Problem(status["reason"], status.get("message", "It failed."))
    for each in [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]:
        state = each.get("state", {})
        waiting = state.get("waiting", {})
        reason = waiting.get("reason", "")
        if reason not in ("", "ContainerCreating", "PodInitializing", "CrashLoopBackOff"):
            return Problem(reason, waiting.get("message", reason))
        # Between two crashes a container runs for a moment, which does not end the problem.
        last = state.get("terminated") or each.get("lastState", {}).get("terminated", {})
        if last.get("exitCode") and not each.get("ready"):
            output = last.get("message", "")[-_MESSAGE_LIMIT:].strip()
            ended = f"container {each['name']} ended with status {last['exitCode']}. {output}"
            killed = last.get("reason") == "OOMKilled"
            return Problem("OOMKilled" if killed else "CrashLoopBackOff", ended.strip())
    return None
