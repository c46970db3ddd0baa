import os

import pytest
from kube import eventually, names
from manifests import cluster, group, template

import shoal

AUTOSCALING = {"enableInTreeAutoscaling": True, "autoscalerOptions": {"idleTimeoutSeconds": 3}}


def test_a_gpu_request_scales_from_zero_and_back_and_cpu_work_takes_no_gpu_pod(ns):
    if not any("nvidia.com/gpu" in node["status"]["allocatable"] for node in ns.list("nodes")):
        pytest.skip("no node advertises nvidia.com/gpu")
    gpus = group("gpu", 0, maxReplicas=2, template=template({"cpu": 2, "nvidia.com/gpu": 2}))
    ns.start(cluster(gpus, group("cpu", 0, maxReplicas=1), **AUTOSCALING))
    assert names(ns.pods()) == {"demo-head"}

    @shoal.remote
    def where():
        return os.environ["POD_NAME"], len(shoal.get_gpu_ids())

    with ns.connected("demo"):
        ran = shoal.get([where.options(num_gpus=1).remote() for _ in range(2)])
        [pod] = names(ns.pods("gpu"))
        assert ran == [(pod, 1), (pod, 1)] and pod.startswith("demo-gpu-")
        eventually(lambda: names(ns.pods()) == {"demo-head"})

        ran = shoal.get([where.remote() for _ in range(20)])
        assert {pod for pod, _ in ran} == names(ns.pods("cpu"))

        too_large = where.options(num_gpus=4).remote()
        eventually(lambda: "{CPU: 1, GPU: 4}" in "".join(ns.status("demo").get("warnings", [])))
        shoal.cancel(too_large)
        eventually(lambda: names(ns.pods()) == {"demo-head"})
    assert len(ns.events("Created")) == 3
    assert ns.get("shoalcluster", "demo")["metadata"]["generation"] == 1


def test_placement_groups_and_requested_resources_are_met_within_the_maximum(ns):
    from shoal.autoscaler.sdk import request_resources
    from shoal.util.placement_group import placement_group, remove_placement_group

    ns.start(cluster(group(replicas=0, minReplicas=1, maxReplicas=3), **AUTOSCALING))
    with ns.connected("demo"):
        bundles = placement_group([{"CPU": 0.5}] * 2, strategy="STRICT_SPREAD")
        shoal.get(bundles.ready())
        assert len(ns.pods("work")) == 2
        remove_placement_group(bundles)

        request_resources(num_cpus=10)
        eventually(lambda: shoal.cluster_resources().get("CPU") == 3)
        assert ns.status("demo")["desiredWorkerReplicas"] == 3
        request_resources(num_cpus=0)
        eventually(lambda: len(ns.pods("work")) == 1)
