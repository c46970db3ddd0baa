import copy

import pytest
from kube import Refused, eventually, uids
from manifests import NOWHERE, cluster, container_of, group, job, resource, template


def changed(original, change):
    manifest = copy.deepcopy(original)
    change(manifest["spec"]["workerGroupSpecs"])
    return manifest


def test_a_bad_manifest_is_refused_or_reported_and_harms_no_pod(ns):
    good = cluster(group(replicas=2))
    ns.start(good)
    before = uids(ns.pods())

    for complaint, change in {
        "minReplicas must not be above": lambda g: g[0].update(minReplicas=3, maxReplicas=2),
        "Duplicate value": lambda g: g.append(group()),
        "containers": lambda g: g[0]["template"]["spec"].update(containers=[]),
        'unknown field "spec.workerGroupSpecs.0..replicaz"': lambda g: g[0].update(replicaz=1),
        "greater than or equal to 0": lambda g: g[0].update(replicas=-1),
    }.items():
        with pytest.raises(Refused, match=complaint):
            ns.apply(changed(good, change))

    for complaint, change in {
        "imagePulPolicy": lambda g: container_of(g[0]).update(imagePulPolicy="Always"),
        "image: Required": lambda g: container_of(g[0]).pop("image"),
        "num-cpu'": lambda g: g[0].update(rayStartParams={"num-cpu": "1"}),
        "'lots'": lambda g: container_of(g[0])["resources"]["limits"].update(cpu="lots"),
        "containers[0].env": lambda g: container_of(g[0]).update(env="A=1"),
        "PodSecurity": lambda g: g[0]["template"]["spec"].update(hostPID=True),
        # The old group would go, were the new one sound.
        "nodeSelectr": lambda g: g[0].update(groupName="new", template=template(nodeSelectr={})),
    }.items():
        ns.apply(changed(good, change))
        ns.wait("demo", "Degraded")
        assert complaint in ns.condition("demo", "Degraded")["message"]
        assert ns.condition("demo", "Ready")["status"] == "False"

    ns.start(good)
    assert uids(ns.pods()) == before
    assert not any("deletionTimestamp" in pod["metadata"] for pod in ns.pods())
    assert any("imagePulPolicy" in message for message in ns.events("InvalidSpec"))


def test_a_bad_job_is_refused(ns):
    selector = {"clusterSelector": {"shoal.dev/cluster": "demo"}}
    with pytest.raises(Refused, match="either rayClusterSpec or clusterSelector"):
        ns.apply(job("bad", "true"))
    with pytest.raises(Refused, match="needs shutdownAfterJobFinishes"):
        ns.apply(job("bad", "true", ttlSecondsAfterFinished=5, **selector))
    ns.apply(job("fixed", "true", **selector))
    with pytest.raises(Refused, match="entrypoint cannot change"):
        ns.apply(job("fixed", "false", **selector))


def test_a_pod_that_cannot_start_shows_its_reason_in_status_and_events(ns):
    ns.apply(
        cluster(group(template=template(**NOWHERE)), name="no-node"),
        cluster(group(template=template(image="shoal.invalid/none:1")), name="no-image"),
        cluster(name="no-secret", tls={"secretName": "absent"}),
    )
    for name, reasons, words in (
        ("no-node", ["Unschedulable"], "node affinity/selector"),
        ("no-image", ["ErrImagePull", "ImagePullBackOff"], "shoal.invalid/none:1"),
        ("no-secret", ["SecretUnusable"], "Secret absent does not exist"),
    ):
        eventually(lambda n=name, r=reasons: ns.condition(n, "Ready").get("reason") in r)
        ready = ns.condition(name, "Ready")
        assert words in ready["message"]
        eventually(lambda r=ready: r["message"] in ns.events(r["reason"]))
        assert ready["reason"] in ns.kubectl("get", "shoalcluster", name)


def test_a_full_quota_is_reported_and_retried_with_backoff(ns, operator):
    ns.apply(resource("ResourceQuota", "pods", {"hard": {"pods": 2}}, "v1"))
    eventually(lambda: ns.status("pods", "resourcequota"))
    ns.apply(cluster(group(replicas=2)))
    eventually(lambda: ns.condition("demo", "Degraded").get("reason") == "QuotaExceeded")
    posts = 'shoal_operator_api_requests_total{method="POST"'
    before = operator.metric(posts)
    eventually(lambda: ns.status("demo").get("readyWorkerReplicas") == 1)
    assert operator.metric(posts) - before < 10
    assert len(ns.pods()) == 2

    ns.kubectl("delete", "resourcequota", "pods")
    ns.wait("demo")
    assert ns.condition("demo", "Degraded")["status"] == "False"


def test_someone_else_s_service_is_not_taken_over(ns):
    ns.apply(resource("Service", "demo-head-svc", {"ports": [{"port": 80}]}, "v1"))
    ns.apply(cluster())
    ns.wait("demo", "Degraded")
    assert "does not belong" in ns.condition("demo", "Degraded")["message"]
    assert [port["port"] for port in ns.get("service", "demo-head-svc")["spec"]["ports"]] == [80]
    assert ns.pods() == []
