"""The spec of a ShoalCluster. It follows KubeRay's RayCluster, so that a manifest moves over."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from shoal_operator.spec.fields import (
    LABEL_VALUE,
    OBJECT_NAME,
    Count,
    Json,
    Scalar,
    Section,
    doc,
    keyed_by,
    schema,
)
from shoal_operator.spec.quantity import QUANTITY

_OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_CONTAINERS = {"type": "array", "minItems": 1, "items": _OPEN}
_POD_SPEC = {**_OPEN, "required": ["containers"], "properties": {"containers": _CONTAINERS}}

Name = Annotated[str, schema(pattern=OBJECT_NAME, maxLength=253)]
SidecarSetting = Annotated[
    Any, doc("Ignored with a warning: it set up KubeRay's autoscaler, and Shoal has no sidecar.")
]


class GroupSpec(Section, kw_only=True, frozen=True):
    # A whole pod schema is too large for `kubectl apply`. A dry run checks the rest.
    template: Annotated[
        Json,
        doc("A pod template. Its first container runs the node, and its image must hold Shoal."),
        schema(required=["spec"], properties={"spec": _POD_SPEC}),
    ]
    ray_start_params: Annotated[
        dict[str, Scalar],
        doc(
            "Options of `shoal start`, without the dashes: `num-cpus`, `num-gpus`, `memory`, "
            "`object-store-memory`, `resources`, `labels`, `temp-dir`, "
            "`object-spilling-directory`, `drain-timeout`, `metrics-export-port`, and on the head "
            "`port`, `client-port`, `dashboard-port` and `system-config`."
        ),
    ] = {}
    resources: Annotated[
        dict[str, Scalar],
        doc(
            "What each node offers: `CPU`, `GPU`, `memory`, or a name of your own. It overrides "
            "`rayStartParams`, which overrides the container's limits."
        ),
    ] = {}
    labels: Annotated[
        dict[str, str], doc("Labels of each node, for `label_selector`. The pod gets them too.")
    ] = {}


class ServiceMetadata(Section, frozen=True):
    name: Annotated[
        str,
        doc("Makes a second Service of this name, and leaves `NAME-head-svc` as it is."),
        schema(pattern=r"^[a-z]([-a-z0-9]*[a-z0-9])?$", maxLength=63),
    ] = ""
    labels: Annotated[dict[str, str], doc("Labels of the Service.")] = {}
    annotations: Annotated[dict[str, str], doc("Annotations of the Service.")] = {}


class HeadService(Section, frozen=True):
    metadata: Annotated[ServiceMetadata, doc("The Service's metadata.")] = ServiceMetadata()
    spec: Annotated[
        Json, doc("A Service spec. Its ports are added to Shoal's, and the selector is Shoal's.")
    ] = {}


class HeadGroupSpec(GroupSpec, kw_only=True, frozen=True):
    service_type: Annotated[
        Literal["ClusterIP", "NodePort", "LoadBalancer"], doc("The type of `NAME-head-svc`.")
    ] = "ClusterIP"
    head_service: Annotated[HeadService, doc("Changes to the head's Service.")] = HeadService()


class ScaleStrategy(Section, frozen=True):
    workers_to_delete: Annotated[
        list[str],
        doc("Pods to drain and remove. They are replaced unless you also lower `replicas`."),
    ] = []


class WorkerGroupSpec(GroupSpec, kw_only=True, frozen=True):
    rules = {
        "!has(self.minReplicas) || !has(self.maxReplicas)"
        " || self.minReplicas <= self.maxReplicas": "minReplicas must not be above maxReplicas"
    }

    group_name: Annotated[
        str, doc("The group's name, unique in the cluster.", pattern=LABEL_VALUE, max_length=63)
    ]
    replicas: Annotated[
        Count,
        doc(
            "How many replicas to run, kept within the minimum and maximum. With autoscaling it is "
            "the size to start from, at creation and whenever you change it."
        ),
    ] = 0
    min_replicas: Annotated[Count, doc("The fewest replicas.")] = 0
    max_replicas: Annotated[Count | None, doc("The most replicas. No limit if left out.")] = None
    num_of_hosts: Annotated[
        int, doc("Pods in a replica. They are created and removed together.", ge=1, le=1024)
    ] = 1
    suspend: Annotated[bool, doc("Removes the group's pods until it is unset.")] = False
    idle_timeout_seconds: Annotated[
        Count | None, doc("Overrides `autoscalerOptions.idleTimeoutSeconds` for this group.")
    ] = None
    scale_strategy: Annotated[ScaleStrategy, doc("Chooses pods to remove.")] = ScaleStrategy()

    def clamp(self, replicas: int) -> int:
        if self.suspend:
            return 0
        replicas = max(replicas, self.min_replicas)
        return replicas if self.max_replicas is None else min(replicas, self.max_replicas)


class AutoscalerOptions(Section, frozen=True):
    idle_timeout_seconds: Annotated[Count, doc("How long a pod may idle before it goes.")] = 60
    upscaling_mode: Annotated[
        Literal["Default", "Aggressive", "Conservative"],
        doc(
            "`Conservative` starts at most as many pods of a group at once as it already has, or "
            "5. The other two start all that the waiting work needs."
        ),
    ] = "Default"
    version: SidecarSetting = None
    image: SidecarSetting = None
    image_pull_policy: SidecarSetting = None
    resources: SidecarSetting = None
    security_context: SidecarSetting = None
    env: SidecarSetting = None
    env_from: SidecarSetting = None
    volume_mounts: SidecarSetting = None


class UpgradeStrategy(Section, frozen=True):
    type: Annotated[
        Literal["RollingUpdate", "Recreate", "None"],
        doc(
            "`RollingUpdate` drains and replaces the workers, then the head. `Recreate` stops "
            "every pod and then starts them again. `None` changes only the pods created later."
        ),
    ] = "RollingUpdate"
    max_unavailable: Annotated[
        int | str,
        doc(
            "How many replicas of each group an update or an eviction may take at once: a number, "
            "or a percentage that is rounded down. Never less than one."
        ),
        schema(pattern=r"^[0-9]{1,3}%$", minimum=1),
    ] = 1

    def allowance(self, replicas: int) -> int:
        if isinstance(self.max_unavailable, int):
            return max(1, self.max_unavailable)
        return max(1, replicas * int(self.max_unavailable.rstrip("%")) // 100)


class AuthOptions(Section, frozen=True):
    mode: Annotated[Literal["token"], doc("Every connection proves a token, always.")] = "token"
    secret_name: Annotated[
        Name,
        doc(
            "A Secret of yours with the token, and under `accepted` any others that are still "
            "or already good. If left out, `NAME-token` is generated."
        ),
    ] = ""
    secret_key: Annotated[str, doc("The token's key in the Secret.", min_length=1)] = "token"


class Encryption(Section, frozen=True):
    enabled: Annotated[
        bool | None,
        doc(
            "If false, traffic is plain, as a service mesh may want. If left out it is true, "
            "except while a cluster runs its `status.inheritedImage`."
        ),
    ] = None


class Tls(Section, frozen=True):
    secret_name: Annotated[Name, doc("A Secret with `tls.crt`, `tls.key` and `ca.crt`.")]
    server_name: Annotated[
        str, doc("A name in the certificate. If left out, `NAME-head-svc.NAMESPACE.svc`.")
    ] = ""


class Journal(Section, frozen=True):
    enabled: Annotated[
        bool, doc("If false, no claim is used, and the cluster's state ends with the head pod.")
    ] = True
    size: Annotated[
        int | str,
        doc("The claim's size. It can grow if its StorageClass allows that."),
        schema(pattern=QUANTITY),
    ] = "1Gi"
    storage_class_name: Annotated[
        Name, doc("The claim's StorageClass, if not the default. Once set, it cannot change.")
    ] = ""
    claim_name: Annotated[
        Name, doc("A claim of yours to use instead. It outlives the ShoalCluster.")
    ] = ""


class DisruptionBudget(Section, frozen=True):
    enabled: Annotated[bool, doc("If false, nothing holds back an eviction.")] = True


class NetworkPolicy(Section, frozen=True):
    enabled: Annotated[
        bool, doc("Admits only the cluster's own pods, the operator, and the peers below.")
    ] = False
    clients: Annotated[
        list[Json], doc("NetworkPolicy peers that may reach the client and dashboard ports.")
    ] = []
    metrics: Annotated[list[Json], doc("NetworkPolicy peers that may reach the metrics port.")] = []
    ingress: Annotated[
        list[Json], doc("Further NetworkPolicy ingress rules, for the ports of your own programs.")
    ] = []


class GangScheduling(Section, frozen=True):
    rules = {
        "self.scheduler != 'KAI' || has(self.queue)": "KAI needs a queue",
        "self.scheduler != 'SchedulerPlugins' || !has(self.queue)": "SchedulerPlugins has no queue",
    }

    scheduler: Annotated[
        Literal["Volcano", "SchedulerPlugins", "YuniKorn", "KAI"],
        doc("The one that is installed. A template's `schedulerName` overrides its usual name."),
    ]
    queue: Annotated[
        str, doc("A queue of that scheduler."), schema(pattern=LABEL_VALUE, maxLength=63)
    ] = ""


class ClusterSpec(Section, frozen=True):
    head_group_spec: Annotated[HeadGroupSpec, doc("The head pod, which is also a node.")]
    worker_group_specs: Annotated[
        list[WorkerGroupSpec], doc("Groups of like pods.", max_length=256), keyed_by("groupName")
    ] = []
    suspend: Annotated[
        bool, doc("Removes every pod until it is unset. The journal and the token stay.")
    ] = False
    enable_in_tree_autoscaling: Annotated[
        bool, doc("Sizes the worker groups to the work that waits.")
    ] = False
    autoscaler_options: Annotated[AutoscalerOptions, doc("Tunes autoscaling.")] = (
        AutoscalerOptions()
    )
    upgrade_strategy: Annotated[UpgradeStrategy, doc("How a change reaches running pods.")] = (
        UpgradeStrategy()
    )
    auth_options: Annotated[AuthOptions, doc("Where the token comes from.")] = AuthOptions()
    encryption: Annotated[Encryption, doc("Of all traffic but probes and metrics.")] = Encryption()
    tls: Annotated[
        Tls | None, doc("Certificates of yours. If left out, the operator makes and renews them.")
    ] = None
    journal: Annotated[Journal, doc("Keeps the head's state on a PersistentVolumeClaim.")] = (
        Journal()
    )
    disruption_budget: Annotated[
        DisruptionBudget, doc("PodDisruptionBudgets for the head and for each group.")
    ] = DisruptionBudget()
    network_policy: Annotated[NetworkPolicy, doc("Limits who can connect to the pods.")] = (
        NetworkPolicy()
    )
    gang_scheduling: Annotated[
        GangScheduling | None, doc("Has a scheduler place the first pods together, or not at all.")
    ] = None
    head_service_annotations: Annotated[dict[str, str], doc("Annotations of `NAME-head-svc`.")] = {}
    ray_version: Annotated[
        Scalar | None, doc("Ignored with a warning: the image decides the version.")
    ] = None
