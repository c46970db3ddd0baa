"""Against the APIs of Kueue and the gang schedulers, with the test as their controller."""

import contextlib
import json

from kube import eventually, names, run, uids
from manifests import NOWHERE, cluster, cluster_spec, container_of, group, job, template
from scheduler_apis import KUEUE, KUEUE_CRDS, POD_GROUP_CRDS

import kueue

LABELS = {"kueue.x-k8s.io/queue-name": "team", "kueue.x-k8s.io/priority-class": "high"}
AGAIN = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "again"},
    "data": {"AGAIN": "1"},
}


@contextlib.contextmanager
def installed(crds):
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": crds})
    run("kubectl", "create", "--filename=-", stdin=text)
    try:
        run("kubectl", "wait", "--for=condition=Established", "--filename=-", stdin=text)
        yield
    finally:
        run("kubectl", "delete", "--filename=-", stdin=text)


def play_kueue(ns, change):
    [workload] = eventually(lambda: ns.list("workloads"))
    patch = f"--patch={json.dumps({'status': change(workload)['status']})}"
    name = workload["metadata"]["name"]
    ns.kubectl("patch", "workload", name, "--subresource=status", "--type=merge", patch)


def test_a_queued_job_waits_is_preempted_runs_again_and_frees_its_quota(ns):
    def status():
        return ns.status("train", "shoaljob")

    spec = cluster_spec(group(rayStartParams={"drain-timeout": "2"}))
    source = {"configMapRef": {"name": "again", "optional": True}}
    container_of(spec["workerGroupSpecs"][0])["envFrom"] = [source]
    manifest = job("train", 'test "$AGAIN" || exec sleep 600', rayClusterSpec=spec)
    manifest["metadata"]["labels"] = LABELS
    ns.apply(manifest)
    eventually(lambda: "Kueue is not installed" in status().get("message", ""))

    node = max(names(ns.list("nodes", "!node-role.kubernetes.io/control-plane")))
    flavor = {
        "kind": "ResourceFlavor",
        "metadata": {"name": "plain"},
        "spec": {"nodeLabels": {"kubernetes.io/hostname": node}},
    }
    priority = {"kind": "WorkloadPriorityClass", "metadata": {"name": "high"}, "value": 100}
    with installed(KUEUE_CRDS):
        ns.apply(*({"apiVersion": KUEUE} | each for each in (flavor, priority)))
        [first] = eventually(lambda: ns.list("workloads"))
        assert (first["spec"]["priority"], kueue.pods_asked(first)) == (100, 2)
        play_kueue(ns, lambda w: kueue.with_condition(w, "QuotaReserved", False, "Pending", "full"))
        eventually(lambda: status()["reason"] == "Queued" and "full" in status()["message"])
        assert not ns.list("pods,persistentvolumeclaims")

        play_kueue(ns, kueue.admitted)
        eventually(lambda: status().get("jobStatus") == "RUNNING")
        assert [pod["spec"]["nodeName"] for pod in ns.pods()] == [node] * 2
        assert kueue.holds(ns.list("workloads")[0], "PodsReady")

        play_kueue(ns, kueue.evicted)
        eventually(lambda: kueue.usage(ns.list("workloads")) == 0)
        assert not ns.pods() and uids(ns.list("workloads")) == uids([first])
        eventually(lambda: (status()["attempt"], status()["reason"]) == (2, "Queued"))
        assert status()["earlierAttempts"][0]["reason"] == "Preempted" and not status()["failed"]

        ns.apply(AGAIN)
        play_kueue(ns, kueue.admitted)
        ns.wait("train", "Complete", "shoaljob")
        eventually(lambda: not ns.list("workloads"))
        assert not ns.pods()
        shrinks_and_gives_way_though_unreadable(ns)


def shrinks_and_gives_way_though_unreadable(ns):
    def apply(replicas, **fields):
        manifest = cluster(group(replicas=replicas, template=template(**NOWHERE), **fields))
        manifest["spec"]["headGroupSpec"]["template"] = template(**NOWHERE)
        manifest["metadata"]["labels"] = LABELS
        ns.apply(manifest)

    apply(3)
    play_kueue(ns, kueue.admitted)
    eventually(lambda: len(ns.pods()) == 4)
    apply(1)
    eventually(lambda: kueue.usage(ns.list("workloads")) == 2)
    apply(1, resources={"CPU": "many"})
    eventually(lambda: ns.condition("demo", "Degraded")["reason"] == "InvalidSpec")
    play_kueue(ns, kueue.evicted)
    eventually(lambda: kueue.usage(ns.list("workloads")) == 0)
    assert not ns.pods()


def test_each_gang_scheduler_gets_its_pod_group_and_its_pods(ns):
    gangs = {
        "volcano": {"scheduler": "Volcano", "queue": "team"},
        "scheduler-plugins-scheduler": {"scheduler": "SchedulerPlugins"},
        "kai-scheduler": {"scheduler": "KAI", "queue": "team"},
        "yunikorn": {"scheduler": "YuniKorn", "queue": "root.team"},
    }
    kinds = ",".join(each["metadata"]["name"] for each in POD_GROUP_CRDS)
    with installed(POD_GROUP_CRDS):
        ns.apply(
            *(cluster(group(), name=name, gangScheduling=gang) for name, gang in gangs.items())
        )
        eventually(lambda: len(ns.pods()) == 8)
        for pod in ns.pods():
            assert pod["spec"]["schedulerName"] == pod["metadata"]["labels"]["shoal.dev/cluster"]
        before = ns.list(kinds)
        assert [each["spec"]["minMember"] for each in before] == [2] * 3
        ns.kubectl("delete", kinds, "--all", "--wait=false")
        eventually(lambda: len(uids(ns.list(kinds)) - uids(before)) == 3)
        ns.kubectl("delete", "shoalclusters", "--all")
