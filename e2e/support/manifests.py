"""Small ShoalClusters and ShoalJobs."""

from kube import IMAGE

NOWHERE = {"nodeSelector": {"shoal.dev/e2e": "no-such-node"}}


def template(limits=None, image=IMAGE, **pod):
    resources = {
        "limits": {"cpu": 1, "memory": "1Gi"} | (limits or {}),
        "requests": {"cpu": "50m", "memory": "100Mi"},
    }
    container = {"name": "node", "image": image, "resources": resources}
    return {"spec": {"containers": [container], "terminationGracePeriodSeconds": 30, **pod}}


def group(name="work", replicas=1, **fields):
    return {"groupName": name, "replicas": replicas, "template": template(), **fields}


def cluster_spec(*groups, **fields):
    head = {"resources": {"CPU": 0, "head": 1}, "template": template()}
    return {"headGroupSpec": head, "workerGroupSpecs": list(groups), **fields}


def cluster(*groups, name="demo", **fields):
    return resource("ShoalCluster", name, cluster_spec(*groups, **fields))


def job(name, entrypoint, **fields):
    return resource("ShoalJob", name, {"entrypoint": entrypoint, **fields})


def resource(kind, name, spec, api_version="shoal.dev/v1"):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def container_of(group_spec):
    return group_spec["template"]["spec"]["containers"][0]
