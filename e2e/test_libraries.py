"""Ray's libraries as ShoalJobs, from an image with the extra, while worker pods are deleted."""

import os
import shlex
from pathlib import Path

import pytest
from kube import eventually
from ledger import start_ledger
from manifests import cluster, container_of, group, job, template

import shoal

pytestmark = pytest.mark.timeout(480)
IMAGE = os.environ.get("SHOAL_E2E_LIBRARIES_IMAGE", "shoal:e2e-libraries")
RESULTS = {
    "apiVersion": "v1",
    "kind": "PersistentVolumeClaim",
    "metadata": {"name": "results"},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
}


def with_libraries(group_spec):
    claim = {"name": "results", "persistentVolumeClaim": {"claimName": "results"}}
    group_spec["template"] = template(
        {"cpu": 2, "memory": "4Gi"}, IMAGE, volumes=[claim], terminationGracePeriodSeconds=8
    )
    container_of(group_spec)["volumeMounts"] = [{"name": "results", "mountPath": "/results"}]
    return group_spec


def start(ns, workers, **fields):
    # The tests take pods from under the work, so the entrypoint has one to itself.
    drivers = group("driver", workers["replicas"] and 1, resources={"CPU": 0, "driver": 1})
    manifest = cluster(with_libraries(workers), with_libraries(drivers), **fields)
    with_libraries(manifest["spec"]["headGroupSpec"])
    ns.apply(RESULTS)
    ns.start(manifest)


def submit(ns, program):
    source = (Path(__file__).with_name("programs") / program).read_text()
    where = {
        "clusterSelector": {"shoal.dev/cluster": "demo"},
        "entrypointResources": '{"driver": 1}',
    }
    ns.apply(job("work", f"python -c {shlex.quote(source)}", **where))


def pods_at(ns, ledger, key):
    def probe():
        status = ns.status("work", "shoaljob")
        if status.get("jobStatus") in ("FAILED", "SUCCEEDED"):
            pytest.fail(f"The job ended early: {status}")
        return [pod for each, pod in shoal.get(ledger.runs.remote()) if each == key]

    return eventually(probe, timeout_s=180)


def output_of_one_attempt(ns):
    eventually(lambda: ns.status("work", "shoaljob").get("endTime"), timeout_s=180)
    status = ns.status("work", "shoaljob")
    assert (status["jobDeploymentStatus"], status["attempt"]) == ("Complete", 1), status
    return ns.kubectl("logs", status["podName"])


def test_a_data_job_is_right_though_both_its_worker_pods_are_deleted(ns):
    start(ns, group(replicas=2))
    with ns.connected("demo"):
        ledger = start_ledger(name="ledger")
        submit(ns, "data_job.py")
        (busy, *_) = pods_at(ns, ledger, 2000)
        (other,) = {pod["metadata"]["name"] for pod in ns.pods("work")} - {busy}
        ns.kubectl("delete", "pod", busy, "--now")
        ns.kubectl("delete", "pod", other)
        ledger.release.remote()
        sums = [sum(n * n for n in range(digit, 4000, 10)) for digit in range(10)]
        assert f"Sums: {sums}" in output_of_one_attempt(ns)


def test_a_train_job_scales_its_cluster_from_zero_and_outlives_two_worker_pods(ns):
    start(ns, group(replicas=0, minReplicas=0, maxReplicas=3), enableInTreeAutoscaling=True)
    with ns.connected("demo"):
        ledger = start_ledger(name="ledger")
        submit(ns, "train_job.py")
        ns.kubectl("delete", "pod", pods_at(ns, ledger, 10)[0])
        ns.kubectl("delete", "pod", pods_at(ns, ledger, 20)[0], "--now")
        assert "Rounds: 30 Accurate: True" in output_of_one_attempt(ns)
