"""A ShoalService under steady requests, from a pod, through its Service."""

import json
import os
import time
from pathlib import Path

import pytest
from kube import eventually, names
from manifests import cluster_spec, container_of, group, resource, template

pytestmark = pytest.mark.timeout(450)
IMAGE = os.environ.get("SHOAL_E2E_LIBRARIES_IMAGE", "shoal:e2e-libraries")
PROGRAMS = Path(__file__).with_name("programs")


def service(word, rolled=False, **options):
    # The replicas are what brings the workers.
    spec = cluster_spec(group(replicas=0, maxReplicas=2), enableInTreeAutoscaling=True)
    # A tag that is in no registry has a longer spelling, which saves building a second image.
    image = f"docker.io/library/{IMAGE}" if rolled and "/" not in IMAGE else IMAGE
    for each, grace_s in (spec["headGroupSpec"], 30), (spec["workerGroupSpecs"][0], 45):
        code = {"name": "code", "configMap": {"name": "code"}}
        each["template"] = template(
            {"memory": "2Gi"}, image, volumes=[code], terminationGracePeriodSeconds=grace_s
        )
        each["template"]["metadata"] = {"annotations": {"rolled": str(rolled)}}
        mounts = [{"name": "code", "mountPath": "/code"}]
        container_of(each).update(workingDir="/code", volumeMounts=mounts)
    deployment = {"name": "Speaker", "num_replicas": 2} | options
    application = {"import_path": "served_app:build", "args": {"word": word}}
    config = {"applications": [application | {"deployments": [deployment]}]}
    fields = {"serveConfigV2": json.dumps(config), "rayClusterDeletionDelaySeconds": 5}
    return resource("ShoalService", "talk", fields | {"rayClusterConfig": spec})


def requester(address):
    pod = template(securityContext={"runAsNonRoot": True, "runAsUser": 1000})["spec"]
    pod["securityContext"]["seccompProfile"] = {"type": "RuntimeDefault"}
    pod["containers"][0] |= {
        "command": ["python", "-c", (PROGRAMS / "steady_requests.py").read_text(), address],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return resource("Pod", "requests", pod | {"restartPolicy": "Never"}, "v1")


def test_no_request_fails_while_the_application_the_image_and_the_pods_change(ns):
    began = time.monotonic()

    def status_when(kind):
        def probe():
            body = ns.get("shoalservice", "talk")
            status = body.get("status", {})
            holding = {c["type"] for c in status.get("conditions", []) if c["status"] == "True"}
            current = status.get("observedGeneration") == body["metadata"]["generation"]
            return current and kind in holding and status

        return eventually(probe, timeout_s=150)

    def tally():
        lines = ns.kubectl("logs", "requests", "--tail=3").split("\n")[:-1]
        said = json.loads(lines[-1]) if lines else {"answered": 0, "latest": [], "failures": []}
        assert said["failures"] == []
        return said

    def answered_by(word, cluster):
        """Until only this cluster's present workers answer, and both of them do."""

        def probe():
            selector = f"shoal.dev/cluster={cluster},shoal.dev/node-type=worker"
            pods = [
                p for p in ns.list("pods", selector) if "deletionTimestamp" not in p["metadata"]
            ]
            speakers = {f"{word} {name}" for name in names(pods)}
            return len(latest := set(tally()["latest"])) == 2 and latest <= speakers and latest

        speakers = eventually(probe, timeout_s=120)
        print(f"{time.monotonic() - began:.0f} s, {tally()['answered']} answered: {speakers}")
        return sorted(each.split()[1] for each in speakers)

    code = resource("ConfigMap", "code", None, "v1")
    del code["spec"]
    ns.apply(code | {"data": {"served_app.py": (PROGRAMS / "served_app.py").read_text()}})
    ns.apply(service("one"))
    status = status_when("UpToDate")
    first = status["activeServiceStatus"]["rayClusterName"]
    ns.apply(requester(status["endpoints"]["serve"].removeprefix("http://")))
    ns.wait("requests", kind="pod")
    workers = answered_by("one", first)

    ns.apply(service("two", max_ongoing_requests="many"))
    conditions = {each["type"]: each for each in status_when("Degraded")["conditions"]}
    assert "max_ongoing_requests" in conditions["Degraded"]["message"]
    assert conditions["Ready"]["status"] == "True"

    ns.apply(service("two"))
    assert status_when("UpToDate")["activeServiceStatus"]["rayClusterName"] == first
    assert answered_by("two", first) == workers

    ns.apply(service("two", rolled=True))
    second = status_when("UpToDate")["activeServiceStatus"]["rayClusterName"]
    assert second != first
    victim, _ = answered_by("two", second)

    ns.kubectl("delete", "pod", victim, "--wait=false")
    assert victim not in answered_by("two", second)

    ns.kubectl("delete", "pod", f"{second}-head")
    # Only a controller that has come back can carry this out.
    ns.apply(service("three", rolled=True))
    status_when("UpToDate")
    answered_by("three", second)

    def bygone():
        return ns.list("pods", f"shoal.dev/cluster={first}") or victim in names(ns.pods())

    eventually(lambda: not bygone() and status_when("Ready")["numServeEndpoints"] == 3)
    before = tally()["answered"]
    eventually(lambda: tally()["answered"] > before + 30)
    print(f"{time.monotonic() - began:.0f} s, {tally()['answered']} answered")

    ns.kubectl("delete", "shoalservice/talk")
    eventually(lambda: not ns.list("shoalclusters,services"))
