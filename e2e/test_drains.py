"""A draining worker is replaced at once, and what it loses becomes an Event."""

import os
import sys
import time

from kube import eventually, names, run
from ledger import start_ledger
from manifests import cluster, group, template

import shoal
from shoal.util import state


def occupy(ledger):
    @shoal.remote
    def long_haul():
        shoal.get(ledger.record.remote(0, os.environ["POD_NAME"]))
        while not shoal.get(ledger.released.remote()):
            time.sleep(0.2)
        return os.environ["POD_NAME"]

    return long_haul.remote(), eventually(lambda: shoal.get(ledger.runs.remote()))[0][1]


def test_what_a_deleted_pod_loses_is_one_event_also_after_the_operator_restarts(ns, operator):
    workers = group(template=template(terminationGracePeriodSeconds=16), maxReplicas=1)
    ns.start(cluster(workers, enableInTreeAutoscaling=True))
    with ns.connected("demo"):
        ledger = start_ledger()
        result, victim = occupy(ledger)
        ns.kubectl("delete", "pod", victim, "--wait=false")
        both = eventually(lambda: (found := names(ns.pods("work"))) - {victim} and found)
        assert victim in both

        [message] = eventually(lambda: ns.events("DrainIncomplete"))
        assert victim in message and "long_haul" in message
        ledger.release.remote()
        assert {shoal.get(result), victim} == both
        [error] = state.list_cluster_events(filters=[("severity", "=", "ERROR")])

    # As if the operator had ended between the Event and the status.
    last = eventually(lambda: ns.status("demo").get("lastEvent"))
    assert last.endswith(f"/{error.event_id}")
    with operator.down():
        forget = '{"status": {"lastEvent": null}}'
        ns.kubectl(
            "patch", "shoalcluster/demo", "--subresource=status", "--type=merge", "-p", forget
        )
    eventually(lambda: ns.status("demo").get("lastEvent") == last)
    assert ns.events("DrainIncomplete") == [message]


def test_a_node_that_is_told_to_drain_is_replaced_before_its_pod_goes(ns):
    ns.start(cluster(group(maxReplicas=1)))
    with ns.address("demo") as address, shoal.init(address):
        ledger = start_ledger()
        result, victim = occupy(ledger)
        run(sys.executable, "-m", "shoal.cli", "drain", victim, "--no-wait", "--address", address)
        [new] = eventually(lambda: names(ns.pods("work")) - {victim})
        assert shoal.get(shoal.remote(lambda: os.environ["POD_NAME"]).remote()) == new
        assert "deletionTimestamp" not in ns.get("pod", victim)["metadata"]
        ledger.release.remote()
        assert shoal.get(result) == victim
        eventually(lambda: names(ns.pods("work")) == {new})
    assert ns.events("Drained") == [f"Removed pod {victim}"]
    assert ns.events("DrainIncomplete") == ns.events("NodeDied") == []
