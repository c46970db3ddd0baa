import os

from kube import IMAGE, eventually, names, uids
from manifests import cluster, container_of, group, template

import shoal


def test_groups_scale_by_exactly_what_is_asked_and_idle_pods_go_first(ns):
    half = group("half", template=template({"cpu": "500m"}), labels={"tier": "small"})
    ns.start(cluster(group(replicas=1), half))
    ns.start(cluster(group(replicas=3), half))
    pods = sorted(ns.pods("work"), key=lambda pod: pod["metadata"]["labels"]["shoal.dev/replica"])
    newest = pods[-1]["metadata"]["name"]
    status = ns.status("demo")
    assert (status["readyWorkerReplicas"], status["resources"]["CPU"]) == (4, "3.5")

    @shoal.remote(num_cpus=1)
    class Resident:
        def pod(self):
            return os.environ["POD_NAME"]

    with ns.connected("demo"):
        assert shoal.cluster_resources()["CPU"] == 3.5
        where = shoal.remote(num_cpus=0.5, label_selector={"tier": "small"})(
            lambda: os.environ["POD_NAME"]
        )
        assert {shoal.get(where.remote())} == names(ns.pods("half"))

        # Only the newest pod is left busy, and of idle pods it would be the first to go.
        residents = [Resident.remote() for _ in range(3)]
        homes = {shoal.get(each.pod.remote()): each for each in residents}
        for pod, resident in homes.items():
            if pod != newest:
                shoal.kill(resident)
        eventually(lambda: shoal.available_resources().get("CPU") == 2.5)

        ns.start(cluster(group(replicas=2), half))
        eventually(lambda: len(ns.pods("work")) == 2)
        ns.start(cluster(group(replicas=1)))
        eventually(lambda: names(ns.pods()) == {"demo-head", newest})
        assert shoal.get(homes[newest].pod.remote()) == newest
    assert len(ns.events("ScaledDown")) == 2
    assert len(ns.list("poddisruptionbudgets")) == 2


def test_a_deleted_pod_or_service_is_replaced_and_suspend_keeps_only_the_state(ns):
    ns.start(cluster(group()))
    [old] = ns.pods("work")
    ns.kubectl("delete", f"pod/{old['metadata']['name']}", "service/demo-head-svc")
    eventually(lambda: ns.list("services") and uids(ns.pods("work")))
    ns.wait("demo")
    assert len(uids(ns.pods("work")) - uids([old])) == 1

    kept = uids(ns.list("secrets,persistentvolumeclaims"))
    ns.apply(cluster(group(), suspend=True))
    ns.wait("demo", "Suspended")
    assert ns.pods() == []
    ns.start(cluster(group(), suspend=False))
    assert len(ns.pods()) == 2
    assert uids(ns.list("secrets,persistentvolumeclaims")) == kept


def test_long_names_sidecars_volumes_and_set_up_commands_work(ns):
    name = "9." + "long-name-" * 24 + "x"
    workers = group("Group_" + "g" * 57, resources={"odd name": 1})
    shared = [{"name": "shared", "mountPath": "/shared"}]
    container_of(workers).update(
        args=["echo prepared > /shared/setup"],
        volumeMounts=shared,
        securityContext={"readOnlyRootFilesystem": True},
    )
    script = "trap exit TERM; echo beside > /shared/sidecar; sleep 9999 & wait"
    sidecar = {"name": "side", "image": IMAGE, "command": ["sh", "-c", script]}
    workers["template"]["spec"]["containers"].append(sidecar | {"volumeMounts": shared})
    workers["template"]["spec"]["volumes"] = [{"name": "shared", "emptyDir": {}}]
    ns.start(cluster(workers, name=name, journal={"enabled": False}))
    assert ns.list("persistentvolumeclaims") == []

    @shoal.remote(resources={"odd name": 1})
    def read(file):
        with open(f"/shared/{file}") as lines:
            return lines.read()

    with ns.connected(name):
        assert shoal.get([read.remote("setup"), read.remote("sidecar")]) == [
            "prepared\n",
            "beside\n",
        ]


def test_the_journal_s_claim_keeps_its_class_whatever_the_spec_says_later(ns):
    def settle(**journal):
        ns.apply(cluster(suspend=True, journal=journal))
        ns.wait("demo", "Suspended")
        [claim] = ns.list("persistentvolumeclaims")
        assert ns.condition("demo", "Degraded")["status"] == "False"
        return claim["spec"]["storageClassName"], len(ns.status("demo").get("warnings", []))

    assert settle(storageClassName="first") == ("first", 0)
    assert settle(storageClassName="second") == ("first", 1)
    assert settle() == ("first", 0)
