import shlex

from kube import eventually, run
from ledger import start_ledger
from manifests import cluster, cluster_spec, container_of, job

import shoal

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


def test_the_sample_job_runs_on_its_own_cluster_which_goes_after_the_ttl(ns):
    ns.apply_sample("job.yaml")
    status = finished(ns, "primes")
    assert (status["jobDeploymentStatus"], status["attempt"]) == ("Complete", 1)
    log = shoal_job(ns, status["clusterName"], "logs", status["jobId"])
    assert "9592 primes below 100000" in log

    ns.kubectl(
        "patch", "shoaljob/primes", "--type=merge", '-p={"spec":{"ttlSecondsAfterFinished":1}}'
    )
    eventually(lambda: not ns.list("shoalclusters"))
    assert ns.status("primes", "shoaljob")["jobDeploymentStatus"] == "Complete"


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
        job("exits", "echo oops $SHOAL_TOKEN; exit 3", backoffLimit=1, **ON_DEMO),
        job("late", "sleep 999", activeDeadlineSeconds=4, backoffLimit=5, **ON_DEMO),
        job("homeless", "true", preRunningDeadlineSeconds=2, **absent),
        job("misspelt", "true", rayClusterSpec=misspelt, backoffLimit=5),
        job("bad-env", "true", runtimeEnvYAML="pip: [", **ON_DEMO),
        job("deleted", "sleep 999", **ON_DEMO),
        job("orphaned", "sleep 999", **ON_DEMO),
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
    assert ns.status("exits", "shoaljob")["exitCode"] == 3
    eventually(lambda: ns.status("late", "shoaljob")["jobStatus"] == "STOPPED")

    submission = running(ns, "deleted")["jobId"]
    ns.kubectl("delete", "shoaljob", "deleted")
    eventually(lambda: "STOPPED" in shoal_job(ns, "demo", "status", submission))

    running(ns, "orphaned")
    ns.kubectl("delete", "shoalcluster", "demo")
    assert finished(ns, "orphaned")["reason"] == "ClusterDeleted"


def test_a_job_that_loses_its_head_pod_is_retried_on_a_new_cluster(ns):
    spec = cluster_spec(journal={"enabled": False})
    ns.apply(job("again", "sleep 999", rayClusterSpec=spec, backoffLimit=1))
    first = running(ns, "again")["clusterName"]
    ns.kubectl("delete", "pod", f"{first}-head", "--force", "--grace-period=0")
    eventually(lambda: ns.status("again", "shoaljob")["attempt"] == 2)
    second = running(ns, "again")["clusterName"]
    assert [each["metadata"]["name"] for each in ns.list("shoalclusters")] == [second] != [first]

    ns.kubectl("patch", "shoaljob/again", "--type=merge", '-p={"spec": {"suspend": true}}')
    eventually(lambda: ns.status("again", "shoaljob")["jobDeploymentStatus"] == "Suspended")
    assert ns.list("shoalclusters") == []
