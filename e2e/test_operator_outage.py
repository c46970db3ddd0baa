import subprocess

from kube import eventually, uids
from manifests import NOWHERE, cluster, group, template

import shoal

CHILDREN = "pods,services,secrets,persistentvolumeclaims,poddisruptionbudgets,networkpolicies"


def kill_after(ns, word, count):
    """Runs an operator here, where SIGKILL can reach it, until it has logged `word` so often."""
    command = ["shoal-operator", f"--namespace={ns.name}", "--host=127.0.0.1", "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                count -= word in line
                if count == 0:
                    return
            raise AssertionError("the operator ended by itself")
        finally:
            process.kill()


def test_an_operator_killed_in_mid_reconcile_leaves_no_duplicate_and_no_orphan(ns, operator):
    def many(replicas):
        pods = template(**NOWHERE)
        return cluster(
            group("one", replicas, template=pods), group("pairs", 5, template=pods, numOfHosts=2)
        )

    def settled():
        status = ns.status("demo")
        return (
            status.get("observedGeneration")
            == ns.get("shoalcluster", "demo")["metadata"]["generation"]
        )

    with operator.down():
        ns.apply(many(60))
        for count in (1, 7, 12):
            kill_after(ns, "Created", count)
        early = uids(ns.pods("one"))
        assert 0 < len(early) < 60
    eventually(lambda: settled() and len(ns.pods("one")) >= 60 and len(ns.pods("pairs")) >= 10)
    created = uids(ns.pods("one"))
    assert (len(created), len(ns.pods())) == (60, 71)
    assert early < created

    with operator.down():
        ns.apply(many(10))
        for count in (1, 9):
            kill_after(ns, "ScaledDown", count)
        assert 10 < len(ns.pods("one")) < 60
    eventually(lambda: settled() and len(ns.pods("one")) <= 10)
    assert len(uids(ns.pods("one")) & created) == 10
    assert len(ns.pods()) == 21

    ns.kubectl("delete", "shoalcluster", "demo")
    eventually(lambda: not ns.list(CHILDREN))


def test_a_cluster_works_and_can_be_deleted_while_the_operator_is_down(ns, operator):
    ns.start(cluster(group(), networkPolicy={"enabled": True, "clients": [{"podSelector": {}}]}))
    [policy] = ns.list("networkpolicies")
    assert [port["port"] for port in policy["spec"]["ingress"][-1]["ports"]] == [10001, 8265]
    with operator.down():
        with ns.connected("demo"):
            assert shoal.get(shoal.remote(lambda x: x * 2).remote(21)) == 42
        ns.kubectl("delete", "shoalcluster", "demo", "--timeout=10s")
        eventually(lambda: not ns.list(CHILDREN))


def test_at_rest_the_operator_writes_nothing_even_after_a_restart(ns, operator):
    busy = {"enableInTreeAutoscaling": True, "networkPolicy": {"enabled": True}}
    ns.start(cluster(group(minReplicas=1), **busy))
    eventually(lambda: ns.events("Ready"))
    eventually(lambda: ns.list("poddisruptionbudgets")[-1]["status"]["currentHealthy"])

    def versions():
        objects = ns.list(f"shoalclusters,{CHILDREN}")
        return {each["metadata"]["uid"]: each["metadata"]["resourceVersion"] for each in objects}

    before = versions()
    with operator.down():
        pass
    passes = 'shoal_operator_reconcile_seconds_count{kind="ShoalCluster"'
    eventually(lambda: operator.metric(passes) >= 12)
    assert operator.metric('shoal_operator_api_requests_total{method="GET"') > 0
    assert operator.metric('shoal_operator_api_requests_total{method="(POST|PUT|PATCH|DEL)') == 0
    assert versions() == before
