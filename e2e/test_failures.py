import os
import time

import numpy as np
from kube import eventually, names, uids
from ledger import start_ledger
from manifests import cluster, group, template

import shoal


def force_delete(ns, pod):
    ns.kubectl("delete", "pod", pod, "--force", "--grace-period=0")


def without_drain(replicas, cpus=1):
    """Even a forced deletion sends SIGTERM. Here a shell takes it, and the node is just killed."""
    workers = group(replicas=replicas, template=template({"cpu": cpus}))
    workers["labels"] = {"shoal.dev/client-sessions": "false"}  # a session would die with it
    command = ["sh", "-c", "trap 'exit 1' TERM; $SHOAL_START_COMMAND & wait"]
    workers["template"]["spec"]["containers"][0]["command"] = command
    return workers


def test_tasks_of_a_deleted_worker_pod_are_retried(ns):
    ns.start(cluster(without_drain(2)))
    with ns.connected("demo"):
        ledger = start_ledger()

        @shoal.remote
        def square(n):
            shoal.get(ledger.record.remote(n, os.environ["POD_NAME"]))
            while not shoal.get(ledger.released.remote()):
                time.sleep(0.2)
            return n * n

        squares = [square.remote(n) for n in range(4)]
        first, victim = eventually(lambda: shoal.get(ledger.runs.remote()))[0]
        ns.kubectl("delete", "pod", victim)
        ledger.release.remote()
        assert shoal.get(squares) == [0, 1, 4, 9]
        assert [key for key, _ in shoal.get(ledger.runs.remote())].count(first) == 2
    ns.wait("demo")
    assert len(names(ns.pods("work")) - {victim}) == 2


def test_a_shuffle_an_actor_and_a_bundle_survive_a_force_deleted_worker(ns):
    from shoal.util.placement_group import placement_group, placement_group_table
    from shoal.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    ns.start(cluster(without_drain(2, cpus=2)))
    parts, size = 4, 400_000
    with ns.connected("demo"):
        ledger = start_ledger()

        @shoal.remote(num_returns=parts)
        def split(seed):
            shoal.get(ledger.record.remote(seed, os.environ["POD_NAME"]))
            values = np.random.default_rng(seed).integers(0, 10**6, size)
            return tuple(values[values % parts == part] for part in range(parts))

        @shoal.remote
        def merge(*pieces):
            return int(sum(piece.sum() for piece in pieces))

        @shoal.remote(num_cpus=1, max_restarts=1, max_task_retries=-1)
        class Resident:
            def pod(self):
                return os.environ["POD_NAME"]

        bundles = placement_group([{"CPU": 1}] * 2, strategy="STRICT_SPREAD")
        residents = [
            Resident.options(
                scheduling_strategy=PlacementGroupSchedulingStrategy(bundles, index)
            ).remote()
            for index in range(2)
        ]
        homes = shoal.get([each.pod.remote() for each in residents])
        pieces = [split.remote(seed) for seed in range(6)]
        columns = list(zip(*pieces, strict=True))
        first = shoal.get(merge.remote(*columns[0]))

        victim = shoal.get(ledger.runs.remote())[0][1]
        lost_node = placement_group_table(bundles)["bundles_to_node_id"][homes.index(victim)]
        force_delete(ns, victim)
        eventually(lambda: not all(node["Alive"] for node in shoal.nodes()))
        total = first + sum(shoal.get([merge.remote(*column) for column in columns[1:]]))

        rngs = [np.random.default_rng(seed) for seed in range(6)]
        assert total == sum(int(rng.integers(0, 10**6, size).sum()) for rng in rngs)
        runs = shoal.get(ledger.runs.remote())
        lost = {seed for seed, pod in runs if pod == victim}
        assert lost <= {seed for seed, pod in runs if pod != victim}

        # Only the replacement pod can take the bundle, as the other one holds its twin.
        new_homes = set(shoal.get([each.pod.remote() for each in residents]))
        assert new_homes == names(ns.pods("work")) and victim not in new_homes
        table = placement_group_table(bundles)
        assert table["state"] == "CREATED"
        assert lost_node not in table["bundles_to_node_id"].values()


def test_a_detached_actor_and_the_worker_pods_outlive_the_head_pod(ns):
    ns.start(cluster(group(replicas=2)))
    workers = ns.pods("work")

    @shoal.remote(num_cpus=1)
    class Counter:
        count = 0

        def add(self):
            self.count += 1
            return self.count

    with ns.connected("demo"):
        counter = Counter.options(name="counter", lifetime="detached").remote()
        assert shoal.get(counter.add.remote()) == 1

    for expected, how in ((2, []), (3, ["--force", "--grace-period=0"])):
        old = uids(ns.pods())
        ns.kubectl("delete", "pod", "demo-head", *how)
        eventually(lambda old=old: uids(ns.pods()) - old)
        ns.kubectl("wait", "pod/demo-head", "--for=condition=Ready", "--timeout=90s")
        ns.wait("demo")
        with ns.connected("demo"):
            assert shoal.get(shoal.get_actor("counter").add.remote()) == expected
            assert shoal.get(shoal.remote(lambda: "works").remote()) == "works"

    assert uids(ns.pods("work")) == uids(workers)
    assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in ns.pods("work")] == [
        0,
        0,
    ]
