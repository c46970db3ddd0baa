"""What the operator reports. It is also all that the operator remembers across a restart."""

from __future__ import annotations

from typing import Annotated, Literal

from shoal_operator.spec.fields import Section, doc, keyed_by, schema

Time = Annotated[str, schema(format="date-time")]


class Condition(Section, frozen=True):
    type: Annotated[str, doc("What the condition is about.")]
    status: Annotated[Literal["True", "False"], doc("Whether it holds.")]
    reason: Annotated[str, doc("Why, in a word.")]
    message: Annotated[str, doc("Why, for people.")] = ""
    observed_generation: Annotated[int, doc("The generation that it describes.")] = 0
    last_transition_time: Annotated[Time, doc("When `status` last changed.")] = ""


class GroupStatus(Section, frozen=True):
    group_name: Annotated[str, doc("The group's name.")]
    desired_replicas: Annotated[int, doc("The size that the spec or the autoscaler chose.")] = 0
    ready_replicas: Annotated[int, doc("Replicas whose pods have all joined the cluster.")] = 0
    updated_replicas: Annotated[int, doc("Replicas made from the current template.")] = 0
    observed_replicas: Annotated[
        int | None, doc("The value of `replicas` that the size last started from.")
    ] = None
    last_serial: Annotated[int, doc("The newest replica's number. No number is used twice.")] = 0


class ClusterStatus(Section, frozen=True):
    observed_generation: Annotated[int, doc("The generation that this status describes.")] = 0
    conditions: Annotated[
        list[Condition],
        doc(
            "`Ready`, `HeadReady`, `UpToDate`, `Degraded`, `InUse`, `Suspended`, and in a queue "
            "`Admitted`."
        ),
        keyed_by("type"),
    ] = []
    desired_worker_replicas: Annotated[int, doc("The sum over all groups.")] = 0
    ready_worker_replicas: Annotated[int, doc("The sum over all groups.")] = 0
    worker_groups: Annotated[list[GroupStatus], doc("Each group."), keyed_by("groupName")] = []
    resources: Annotated[dict[str, str], doc("What the ready pods are set to offer.")] = {}
    endpoints: Annotated[
        dict[str, str], doc("The `client`, `dashboard`, `head` and `metrics` addresses.")
    ] = {}
    head_pod_name: Annotated[str, doc("The head pod's name.")] = ""
    service_name: Annotated[str, doc("The head's Service. A long name is shortened.")] = ""
    token_secret_name: Annotated[str, doc("The Secret that holds the token.")] = ""
    token_rotation: Annotated[
        str, doc("The last value of the annotation `shoal.dev/rotate-token` that was carried out.")
    ] = ""
    encryption: Annotated[
        str,
        doc(
            "Where new pods' certificates come from: `Managed` by the operator, your `Secret`, "
            "or nowhere, being `Disabled` or `Inherited`."
        ),
    ] = ""
    inherited_image: Annotated[
        str,
        doc(
            "The head's image when the cluster was taken over from an operator that did not "
            "encrypt by default. While the head has it, the operator gives pods no certificates."
        ),
    ] = ""
    journal: Annotated[str, doc("`PersistentVolumeClaim/NAME` of the journal, or `None`.")] = ""
    entrypoint_pods: Annotated[
        list[str], doc("Pods that run a job's entrypoint, or may while the gateway is silent.")
    ] = []
    serving_pods: Annotated[
        list[str], doc("In a ShoalService's cluster, the pods whose proxy takes requests.")
    ] = []
    unplaced_jobs: Annotated[int, doc("Jobs whose entrypoint was last seen without a pod.")] = 0
    draining_nodes: Annotated[
        dict[str, str], doc("Pods that go when their node has drained, with that node's id.")
    ] = {}
    workers_left_at: Annotated[Time, doc("When an eviction by Kueue left only the head.")] = ""
    last_event: Annotated[
        str, doc("`CLUSTER_ID/NUMBER` of the cluster's last error that was made an Event.")
    ] = ""
    warnings: Annotated[
        list[str], doc("Fields that do nothing or do harm, and work that no group can hold.")
    ] = []


Phase = Literal[
    "Initializing",
    "Waiting",
    "Running",
    "Retrying",
    "Suspending",
    "Suspended",
    "Complete",
    "Failed",
]


class HistoryStatus(Section, frozen=True):
    state: Annotated[str, doc("`Pending`, `Saving`, `Saved` or `Failed`.")]
    path: Annotated[str, doc("What to give `shoal history`, once it is saved.")] = ""
    message: Annotated[str, doc("Why it failed, or what the history lacks.")] = ""
    since: Annotated[Time, doc("Since when it has been in this state.")] = ""


class EarlierAttempt(Section, frozen=True):
    attempt: Annotated[int, doc("Its number, from 1.")]
    job_id: Annotated[str, doc("Its submission id.")] = ""
    pod_name: Annotated[str, doc("The pod that ran its entrypoint.")] = ""
    reason: Annotated[str, doc("Why it ended, in a word.")] = ""
    message: Annotated[str, doc("Why, for people.")] = ""
    exit_code: Annotated[int | None, doc("The entrypoint's exit code.")] = None
    output: Annotated[str, doc("The last 4 KiB of its output.")] = ""
    history: Annotated[HistoryStatus | None, doc("What became of its history.")] = None


class JobStatus(Section, frozen=True):
    observed_generation: Annotated[int, doc("The generation that this status describes.")] = 0
    conditions: Annotated[
        list[Condition],
        doc("`Complete`, `Failed`, and `Finished` for either. With a history, `HistorySaved`."),
        keyed_by("type"),
    ] = []
    job_deployment_status: Annotated[
        Phase, doc("Where the job stands. `Complete` and `Failed` are final.")
    ] = "Initializing"
    job_status: Annotated[
        str,
        doc("What the cluster says: `PENDING`, `RUNNING`, `SUCCEEDED`, `FAILED` or `STOPPED`."),
    ] = ""
    reason: Annotated[str, doc("Why it stands there, in a word.")] = ""
    message: Annotated[str, doc("Why, for people.")] = ""
    attempt: Annotated[int, doc("The current attempt's number, from 1.")] = 0
    failed: Annotated[int, doc("How many attempts have failed.")] = 0
    job_id: Annotated[str, doc("The current attempt's submission id.")] = ""
    cluster_name: Annotated[str, doc("The ShoalCluster of the current attempt.")] = ""
    cluster_id: Annotated[str, doc("The id of the journal that the attempt was given to.")] = ""
    exit_code: Annotated[int | None, doc("The entrypoint's exit code.")] = None
    start_time: Annotated[Time, doc("When the job started, or was resumed.")] = ""
    attempt_start_time: Annotated[Time, doc("When the current attempt started, or will.")] = ""
    queued_since: Annotated[Time, doc("Since when its cluster has waited for quota.")] = ""
    queued_seconds: Annotated[int, doc("Earlier waits for quota, which no deadline counts.")] = 0
    unreachable_since: Annotated[Time, doc("Since when the head has not answered.")] = ""
    stopping_since: Annotated[Time, doc("Since when the entrypoint is being stopped.")] = ""
    end_time: Annotated[Time, doc("When the job reached a final state.")] = ""
    pod_name: Annotated[str, doc("The pod whose log has the current attempt's output.")] = ""
    pod_deleted: Annotated[bool, doc("That pod was deleted while the head was away.")] = False
    output: Annotated[str, doc("The last 16 KiB of the current attempt's output.")] = ""
    output_time: Annotated[Time, doc("When `output` was last brought up to date.")] = ""
    earlier_attempts: Annotated[
        list[EarlierAttempt], doc("The first attempt, and the last 19 before the current one.")
    ] = []
    history: Annotated[
        HistoryStatus | None, doc("The current attempt's history, once the attempt has ended.")
    ] = None


def holds(conditions: list[Condition], kind: str) -> bool:
    return any(each.type == kind and each.status == "True" for each in conditions)


def find(conditions: list[Condition], kind: str) -> Condition | None:
    return next((each for each in conditions if each.type == kind), None)
