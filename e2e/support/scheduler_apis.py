"""CRDs with the fields that Shoal writes for Kueue and gang schedulers, as their APIs define them.

No controller acts on them: a test plays that part. The API server refuses any other field.
"""

TEXT, NUMBER, OPEN = (
    {"type": "string"},
    {"type": "integer"},
    {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
)


def struct(*required, **fields):
    return {"type": "object", "properties": fields, "required": list(required)}


def many(items):
    return {"type": "array", "items": items}


def map_of(values):
    return {"type": "object", "additionalProperties": values}


def crd(api_version, kind, plural, scope="Namespaced", **fields):
    group, version = api_version.split("/")
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [served | {"schema": {"openAPIV3Schema": struct(**fields)}}],
        },
    }


KUEUE = "kueue.x-k8s.io/v1beta2"
AMOUNTS = map_of({"x-kubernetes-int-or-string": True})
CONTAINER = struct(
    "name", name=TEXT, image=TEXT, resources=struct(limits=AMOUNTS, requests=AMOUNTS)
)
POD_SET = struct(
    "template",
    name=TEXT | {"pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", "maxLength": 63},
    count=NUMBER | {"minimum": 0},
    template=struct(
        spec=struct("containers", containers=many(CONTAINER), nodeSelector=map_of(TEXT))
    ),
)
CONDITION = struct(
    *("type", "status", "reason", "message", "lastTransitionTime"),
    type=TEXT,
    status=TEXT | {"enum": ["True", "False", "Unknown"]},
    reason=TEXT | {"pattern": "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"},
    message=TEXT,
    observedGeneration=NUMBER,
    lastTransitionTime=TEXT | {"format": "date-time"},
)
KUEUE_CRDS = [
    crd(
        KUEUE,
        "Workload",
        "workloads",
        spec=struct(
            podSets=many(POD_SET) | {"minItems": 1, "maxItems": 8},
            queueName=TEXT,
            priority=NUMBER,
            priorityClassRef=struct("group", "kind", "name", group=TEXT, kind=TEXT, name=TEXT),
            active={"type": "boolean", "default": True},
        ),
        status=struct(
            conditions=many(CONDITION),
            admission=OPEN,
            reclaimablePods=many(struct("name", "count", name=TEXT, count=NUMBER)),
            accumulatedPastExecutionTimeSeconds=NUMBER,
        ),
    ),
    crd(KUEUE, "ResourceFlavor", "resourceflavors", "Cluster", spec=OPEN),
    crd(KUEUE, "WorkloadPriorityClass", "workloadpriorityclasses", "Cluster", value=NUMBER),
]
POD_GROUP_CRDS = [
    crd(api_version, "PodGroup", "podgroups", spec=struct(minMember=NUMBER, **fields))
    for api_version, fields in {
        "scheduling.volcano.sh/v1beta1": {"queue": TEXT, "minResources": AMOUNTS},
        "scheduling.x-k8s.io/v1alpha1": {"minResources": AMOUNTS},
        "scheduling.run.ai/v2alpha2": {"queue": TEXT},
    }.items()
]
