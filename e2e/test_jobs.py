import json
import shlex

from kube import Refused, eventually, run, uids
from ledger import start_ledger
from manifests import cluster, cluster_spec, container_of, group, job, template

import shoal
from shoal.experimental import internal_kv

ON_DEMO = {"clusterSelector": {"shoal.dev/cluster": "demo"}}


def finished(ns, name):
    ns.wait(name, "Finished", "shoaljob")
    return ns.status(name, "shoaljob")


def running(ns, name):
    eventually(lambda: ns.status(name, "shoaljob").get("jobStatus") == "RUNNING")
    return ns.status(name, "shoaljob")


def shoal_job(ns, cluster_name, *arguments):
    with ns.address(cluster_name) as address:
        return run("shoal", "job", *arguments, f"--address={address}")


def can_evict(ns, pod):
    path = f"/api/v1/namespaces/{ns.name}/pods/{pod}/eviction?dryRun=All"
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    try:
        ns.kubectl("create", "--raw", path, "--filename=-", stdin=json.dumps(eviction))
    except Refused as refusal:
        assert "disruption budget" in str(refusal)
        return False
    return True


def test_the_sample_job_runs_on_its_own_cluster_which_goes_after_the_ttl(ns):
    ns.apply_sample("job.yaml")
    status = finished(ns, "primes")
    assert (status["jobDeploymentStatus"], status["attempt"]) == ("Complete", 1)
    log = shoal_job(ns, status["clusterName"], "logs", status["jobId"])
    assert "9592 primes below 100000" in log
    assert ns.kubectl("logs", status["podName"]).count(log) == 1

    ns.kubectl(
        "patch", "shoaljob/primes", "--type=merge", '-p={"spec":{"ttlSecondsAfterFinished":1}}'
    )
    eventually(lambda: not ns.list("shoalclusters"))
    status = ns.status("primes", "shoaljob")
    assert (status["jobDeploymentStatus"], status["output"]) == ("Complete", log)


def test_a_job_runs_once_though_the_operator_restarts(ns, operator):
    ns.start(cluster())
    program = """
import shoal, time
shoal.init(namespace="e2e")
ledger = shoal.get_actor("ledger")
shoal.get(ledger.record.remote("job", ""))
while not shoal.get(ledger.released.remote()):
    time.sleep(0.2)
"""
    with ns.connected("demo"):
        ledger = start_ledger(name="ledger")
        ns.apply(job("once", f"python -c {shlex.quote(program)}", backoffLimit=3, **ON_DEMO))
        running(ns, "once")
        with operator.down():
            # As if the operator had died between submitting the job and noting that it had.
            forget = '-p={"status": {"jobStatus": null, "reason": "Submitting"}}'
            ns.kubectl("patch", "shoaljob/once", "--subresource=status", "--type=merge", forget)
        running(ns, "once")
        ledger.release.remote()
        status = finished(ns, "once")
        assert (status["jobDeploymentStatus"], status["attempt"]) == ("Complete", 1)
        assert len(shoal.get(ledger.runs.remote())) == 1


def test_every_way_to_fail_ends_in_a_final_state(ns):
    ns.start(cluster())
    misspelt = cluster_spec()
    container_of(misspelt["headGroupSpec"])["imag"] = "x"
    absent = {"clusterSelector": {"team": "nobody"}}
    ns.apply(
        job(
            "exits",
            r"printf '\377\0\177'; echo oops $SHOAL_TOKEN; exit 3",
            backoffLimit=1,
            **ON_DEMO,
        ),
        job("late", "sleep 999", activeDeadlineSeconds=4, backoffLimit=5, **ON_DEMO),
        job("homeless", "true", preRunningDeadlineSeconds=2, **absent),
        job("misspelt", "true", rayClusterSpec=misspelt, backoffLimit=5),
        job("bad-env", "true", runtimeEnvYAML="pip: [", **ON_DEMO),
        job("deleted", "sleep 999", **ON_DEMO),
        job("orphaned", "echo so far; sleep 999", **ON_DEMO),
    )
    for name, reason, failed, words in (
        ("exits", "AppFailed", 2, "oops [token]"),
        ("late", "DeadlineExceeded", 0, "within 4 s"),
        ("homeless", "PreRunningDeadlineExceeded", 1, "matches none"),
        ("misspelt", "InvalidSpec", 0, "imag"),
        ("bad-env", "InvalidSpec", 0, "runtimeEnvYAML"),
    ):
        status = finished(ns, name)
        assert (status["jobDeploymentStatus"], status["reason"]) == ("Failed", reason)
        assert status["failed"] == failed and words in status["message"]
    status = ns.status("exits", "shoaljob")
    for attempt in (*status["earlierAttempts"], status):
        assert (attempt["exitCode"], attempt["output"]) == (3, "\ufffd" * 3 + "oops [token]\n")
    assert "oops [token]" in ns.kubectl("get", "shoaljob/exits", "--output=yaml")
    eventually(lambda: ns.status("late", "shoaljob")["jobStatus"] == "STOPPED")

    submission = running(ns, "deleted")["jobId"]
    ns.kubectl("delete", "shoaljob", "deleted")
    eventually(lambda: "STOPPED" in shoal_job(ns, "demo", "status", submission))

    eventually(lambda: running(ns, "orphaned").get("output"))
    ns.kubectl("delete", "shoalcluster", "demo")
    status = finished(ns, "orphaned")
    assert (status["reason"], status["output"]) == ("ClusterDeleted", "so far\n")


def test_a_job_that_loses_its_head_pod_is_retried_on_a_new_cluster(ns):
    spec = cluster_spec(journal={"enabled": False})
    entrypoint = "trap 'echo bye; exit' TERM; echo hello; sleep 999 & wait"
    ns.apply(job("again", entrypoint, rayClusterSpec=spec, backoffLimit=1))
    eventually(lambda: running(ns, "again").get("output"))
    first = running(ns, "again")["clusterName"]
    ns.kubectl("delete", "pod", f"{first}-head", "--force", "--grace-period=0")
    eventually(lambda: ns.status("again", "shoaljob")["attempt"] == 2)
    second = running(ns, "again")["clusterName"]
    assert [each["metadata"]["name"] for each in ns.list("shoalclusters")] == [second] != [first]

    eventually(lambda: running(ns, "again").get("output"))
    ns.kubectl("patch", "shoaljob/again", "--type=merge", '-p={"spec": {"suspend": true}}')
    eventually(lambda: ns.status("again", "shoaljob")["jobDeploymentStatus"] == "Suspended")
    assert ns.list("shoalclusters") == []
    status = ns.status("again", "shoaljob")
    assert status["earlierAttempts"][0]["output"] == "hello\n"
    assert status["output"].endswith("bye\n")


COUNTING = """
import itertools, shoal, time
from shoal.experimental import internal_kv
shoal.init()

@shoal.remote(num_cpus=0)
class Counter:
    count = 0
    def add(self):
        self.count += 1
        return self.count

counter, square = Counter.remote(), shoal.remote(lambda n: n * n)
for n in itertools.count(1):
    assert shoal.get([counter.add.remote(), square.remote(n)]) == [n, n * n]
    print(n)
    time.sleep(0.05)
    if n % 100 == 0 and internal_kv._internal_kv_exists("enough"):
        break
"""


def await_new_head(ns, old):
    eventually(lambda: any(uid not in old for uid in uids(heads(ns))))
    ns.kubectl("wait", "pod/demo-head", "--for=condition=Ready", "--timeout=90s")
    eventually(lambda: ns.status("work", "shoaljob")["reason"] == "Running")


def heads(ns):
    return ns.list("pods", "shoal.dev/node-type=head")


def test_a_job_gets_a_worker_from_zero_and_outlives_a_deleted_a_killed_and_a_rolled_head(ns):
    manifest = cluster(group(replicas=0, maxReplicas=1), enableInTreeAutoscaling=True)
    ns.start(manifest)
    ns.apply(job("work", f"python -c {shlex.quote(COUNTING)}", **ON_DEMO))
    pod = running(ns, "work")["podName"]
    assert pod != "demo-head"
    eventually(lambda: can_evict(ns, "demo-head") and not can_evict(ns, pod))
    for flags in ([], ["--force", "--grace-period=0"]):
        old = uids(heads(ns))
        ns.kubectl("delete", "pod", "demo-head", *flags)
        await_new_head(ns, old)
    old = uids(heads(ns))
    container_of(manifest["spec"]["headGroupSpec"])["env"] = [{"name": "V", "value": "2"}]
    ns.apply(manifest)
    await_new_head(ns, old)

    with ns.connected("demo"):
        internal_kv._internal_kv_put("enough", "yes")
    status = finished(ns, "work")
    assert (status["reason"], status["attempt"], status["podName"]) == ("Succeeded", 1, pod), status
    lines = shoal_job(ns, "demo", "logs", status["jobId"]).splitlines()
    counted = [int(line) for line in lines if not line.startswith("shoal:")]
    assert counted == list(range(1, counted[-1] + 1)) and counted[-1] % 100 == 0


def test_a_job_whose_pod_is_deleted_starts_again_on_a_worker_and_uses_up_no_retry(ns):
    workers = group(template=template(terminationGracePeriodSeconds=8))
    manifest = cluster(workers, upgradeStrategy={"type": "Recreate"})
    ns.start(manifest)
    ns.apply(job("work", "trap 'echo saved; exit' TERM; echo begun; sleep 999 & wait", **ON_DEMO))

    def pod_of_attempt(number):
        eventually(lambda: running(ns, "work")["attempt"] == number)
        eventually(lambda: running(ns, "work").get("output"))
        return running(ns, "work")["podName"]

    ns.kubectl("delete", "pod", first := pod_of_attempt(1))
    second = pod_of_attempt(2)
    container_of(workers)["env"] = [{"name": "V", "value": "2"}]
    ns.apply(manifest)  # which takes the head too
    assert len({"demo-head", first, second, pod_of_attempt(3)}) == 4
    status = ns.status("work", "shoaljob")
    assert [each["reason"] for each in status["earlierAttempts"]] == ["Interrupted"] * 2
    assert (status["failed"], status["earlierAttempts"][0]["output"]) == (0, "begun\nsaved\n")


def test_an_entrypoint_s_pod_stays_protected_while_the_gateway_is_silent(ns, operator):
    ns.start(cluster(group(replicas=2)))
    ns.apply(job("long", "sleep 999", **ON_DEMO))
    pod = running(ns, "long")["podName"]
    eventually(lambda: ns.status("demo").get("entrypointPods") == [pod])
    freeze = """
import psutil, time
time.sleep(1)
agent = next(each for each in psutil.Process().parents() if each.name() == "shoal-agent")
next(each for each in agent.children() if each.name() == "shoal-gateway").suspend()
"""
    with operator.down(), ns.address("demo") as address:
        on_head = ["--no-wait", '--entrypoint-resources={"head": 1}', f"--address={address}"]
        run("shoal", "job", "submit", *on_head, "--", "python", "-c", freeze + "print('frozen')")
        eventually(lambda: "frozen" in ns.kubectl("logs", "demo-head"))
        ns.apply(cluster(group(replicas=1)))
    eventually(lambda: ns.status("demo")["desiredWorkerReplicas"] == 1)
    assert not can_evict(ns, pod) and "deletionTimestamp" not in ns.get("pod", pod)["metadata"]
    eventually(lambda: "DEADLINE_EXCEEDED" in ns.status("long", "shoaljob")["message"])
