"""A pod that is deleted with its grace period costs no result, no state, no job and no client."""

import os
import shlex

import pytest
from checked import CheckedProgram
from kube import IN_NETWORK, PATIENCE, eventually, names, uids
from manifests import cluster, container_of, group, job

import shoal
from shoal.experimental import internal_kv

ROUNDS = 3
NEXT_IMAGE = os.environ.get("SHOAL_E2E_LIBRARIES_IMAGE", "shoal:e2e-libraries")
COUNTING = """
import itertools, shoal, time
from shoal.experimental import internal_kv
shoal.init()

@shoal.remote(num_cpus=0.01, movable=True)
class Counter:
    count = 0
    def add(self):
        self.count += 1
        return self.count

counter, square = Counter.remote(), shoal.remote(num_cpus=0.1)(lambda n: n * n)
for n in itertools.count(1):
    assert shoal.get([counter.add.remote(), square.remote(n)]) == [n, n * n]
    print(n)
    time.sleep(0.1)
    if n % 10 == 0 and internal_kv._internal_kv_exists("enough"):
        break
"""


def replace(ns, program, pod, *options):
    """The program goes on until the pod has gone and the cluster is whole again."""
    size, name, uid = len(ns.pods()), pod["metadata"]["name"], pod["metadata"]["uid"]

    def is_whole():
        pods = ns.pods()
        return uid not in uids(pods) and len(pods) == size and all(map(is_ready, pods))

    program.step()
    ns.kubectl("delete", "pod", name, "--wait=false", *options)
    program.step_until(is_whole)


def is_ready(pod):
    conditions = pod["status"].get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


@pytest.mark.timeout(480)
def test_every_worker_pod_is_deleted_three_times_and_nothing_is_lost_or_run_again(ns):
    ns.start(cluster(group(replicas=3)))
    deleted = set()
    with ns.connected("demo"):
        program = CheckedProgram()
        for _ in range(ROUNDS):
            for pod in ns.pods("work"):
                replace(ns, program, pod)
                deleted |= names([pod])
        program.check()
    assert len(deleted) == 3 * ROUNDS
    assert ns.events("DrainIncomplete") == ns.events("ActorNotSaved") == []


@pytest.mark.skipif(not IN_NETWORK, reason="the tests' port-forward ends with the head pod")
@pytest.mark.timeout(420 * PATIENCE)
def test_a_client_and_a_job_outlive_every_other_pod_a_killed_head_and_a_new_image(ns):
    # The entrypoint's pod stays, so it offers no refuge to an actor, a task or the session.
    steady = group("steady", resources={"CPU": 0, "steady": 1})
    steady["labels"] = {"shoal.dev/client-sessions": "false"}
    manifest = cluster(steady, group(replicas=2))
    ns.start(manifest)
    ns.apply(
        job(
            "count",
            f"python -c {shlex.quote(COUNTING)}",
            clusterSelector={"shoal.dev/cluster": "demo"},
            entrypointResources='{"steady": 1}',
        )
    )
    [entrypoint_pod] = names(ns.pods("steady"))

    def others():
        return [pod for pod in ns.pods() if pod["metadata"]["name"] != entrypoint_pod]

    def is_rolled():
        pods = others()
        images = [pod["spec"]["containers"][0]["image"] for pod in pods]
        return images == [NEXT_IMAGE] * 3 and all(map(is_ready, pods))

    with ns.connected("demo"):
        program, job_id = CheckedProgram(), shoal.get_runtime_context().get_job_id()
        eventually(lambda: ns.status("count", "shoaljob").get("output"))
        for _ in range(ROUNDS):
            for pod in others():
                replace(ns, program, pod)
        replace(ns, program, ns.get("pod", "demo-head"), "--force", "--grace-period=0")
        for each in (manifest["spec"]["headGroupSpec"], *manifest["spec"]["workerGroupSpecs"]):
            container_of(each)["image"] = NEXT_IMAGE
        ns.apply(manifest)
        program.step_until(is_rolled)
        program.check()
        assert shoal.get_runtime_context().get_job_id() == job_id
        # Now, since this pod is rolled once the job has ended.
        lines = ns.kubectl("logs", entrypoint_pod).splitlines()
        counted = [int(line) for line in lines if line.isdigit()]
        assert counted == list(range(1, counted[-1] + 1))
        internal_kv._internal_kv_put("enough", "yes")

    ns.wait("count", "Finished", "shoaljob")
    status = ns.status("count", "shoaljob")
    assert (status["reason"], status["attempt"]) == ("Succeeded", 1), status
    assert status["podName"] == entrypoint_pod
    assert ns.events("DrainIncomplete") == ns.events("ActorNotSaved") == []
