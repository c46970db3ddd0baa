import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kube import Refused, eventually, names, uids
from ledger import start_ledger
from manifests import cluster, container_of, group, template

import shoal


def versioned(version):
    manifest = cluster(group(replicas=3))
    container_of(manifest["spec"]["workerGroupSpecs"][0])["env"] = [{"name": "V", "value": version}]
    return manifest


def evict_head(ns):
    path = f"/api/v1/namespaces/{ns.name}/pods/demo-head/eviction?dryRun=All"
    eviction = '{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "demo-head"}}'
    ns.kubectl("create", "--raw", path, "--filename=-", stdin=eviction)


@pytest.mark.alone
def test_a_rolling_update_and_a_node_drain_under_load_lose_nothing_and_repeat_nothing(ns):
    ns.start(versioned("1"))
    original, ready_counts = names(ns.pods("work")), []

    def disrupt():
        ns.apply(versioned("2"))
        ns.wait("demo", "UpToDate")
        machine = ns.pods("work")[0]["spec"]["nodeName"]
        try:
            ours = "--pod-selector=shoal.dev/cluster=demo,shoal.dev/group=work"
            ns.kubectl("drain", machine, ours, "--delete-emptydir-data", "--timeout=120s")
            ns.wait("demo")
            assert machine not in {pod["spec"].get("nodeName") for pod in ns.pods("work")}
        finally:
            ns.kubectl("uncordon", machine)

    with ns.connected("demo"), ThreadPoolExecutor(1) as pool:
        ledger = start_ledger()

        @shoal.remote(max_retries=0)  # so a lost task or object is an error, and is not repaired
        def produce(n):
            shoal.get(ledger.record.remote(n, os.environ["POD_NAME"]))
            time.sleep(0.3)
            return np.full(50_000, n)

        @shoal.remote(num_cpus=0.01, max_restarts=1)
        class Service:
            def version(self):
                return os.environ["V"]

        service = Service.remote()
        assert shoal.get(service.version.remote()) == "1"
        results = [produce.remote(n) for n in range(6)]
        shoal.wait(results, num_returns=6, fetch_local=False)
        disruption = pool.submit(disrupt)
        while not disruption.done():
            results += [produce.remote(len(results) + n) for n in range(3)]
            shoal.wait(results[-6:], num_returns=3, fetch_local=False)
            ready_counts.append(ns.status("demo")["readyWorkerReplicas"])
        disruption.result()

        assert [int(array.sum()) for array in shoal.get(results)] == [
            50_000 * n for n in range(len(results))
        ]
        assert sorted(n for n, _ in shoal.get(ledger.runs.remote())) == list(range(len(results)))
        assert shoal.get(service.version.remote()) == "2"
    assert min(ready_counts) == 2
    assert len(ns.pods("work")) == 3 and not original & names(ns.pods())


def test_an_update_to_a_bad_image_stops_at_one_pod_and_can_be_undone(ns):
    good = cluster(group(replicas=2))
    ns.start(good)
    before = uids(ns.pods())
    bad = cluster(group(replicas=2, template=template(image="shoal.invalid/none:1")))
    bad["spec"]["headGroupSpec"]["template"] = template(image="shoal.invalid/none:1")
    ns.apply(bad)
    ns.wait("demo", "Degraded")
    eventually(lambda: len(ns.pods()) == 3)
    survivors = uids(ns.pods()) & before
    assert len(survivors) == 2 and ns.condition("demo", "HeadReady")["status"] == "True"

    ns.start(good)
    ns.wait("demo", "UpToDate")
    assert survivors < uids(ns.pods())


def test_a_head_in_use_is_neither_updated_nor_evicted(ns):
    manifest = cluster()
    ns.start(manifest)
    before = uids(ns.pods())
    with ns.connected("demo"):
        held = shoal.put(np.arange(100_000))
        ns.wait("demo", "InUse")
        with pytest.raises(Refused, match="disruption budget"):
            evict_head(ns)
        container_of(manifest["spec"]["headGroupSpec"])["env"] = [{"name": "V", "value": "2"}]
        ns.apply(manifest)
        eventually(lambda: ns.condition("demo", "UpToDate")["reason"] == "HeadInUse")
        assert shoal.get(held)[-1] == 99_999
    ns.wait("demo", "UpToDate")
    assert len(ns.pods()) == 1 and uids(ns.pods()) != before
    eventually(lambda: ns.get("pdb", "demo-head")["status"]["disruptionsAllowed"])
    evict_head(ns)
